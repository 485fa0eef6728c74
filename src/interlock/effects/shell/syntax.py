"""The shapes of script that the interpreter knows."""

from __future__ import annotations

from msgspec import Struct


class Chars(Struct):
    text: str
    quoted: bool


class Parameter(Struct):
    """`$name`, or `${<prefix><name>[<index>]<operator><operands>}`."""

    name: str
    quoted: bool
    prefix: str = ""
    index: Word | None = None
    operator: str = ""
    operands: tuple[Word, ...] = ()
    open_ended: bool = False
    """Neither a brace nor a quote ends the name."""


class Substitution(Struct):
    """`$(body)` or backticks; with a `direction`, `<(body)` or `>(body)`."""

    body: Node
    quoted: bool
    direction: str = ""


class Arithmetic(Struct):
    expression: Word
    quoted: bool


Part = Chars | Parameter | Substitution | Arithmetic
Word = tuple[Part, ...]


class Assignment(Struct):
    name: str
    index: Word | None
    append: bool
    value: Word
    items: list[Word] | None = None
    """The words of `name=(…)`."""


class Redirect(Struct):
    descriptor: str
    operator: str
    target: Word
    """For a here-document, its body."""


class Simple(Struct):
    assignments: list[Assignment]
    words: list[Word | Assignment]
    """An assignment stands here as the argument of `declare` and its like."""
    redirects: list[Redirect]


class Sequence(Struct):
    nodes: list[Node]


class AndOr(Struct):
    first: Node
    rest: list[tuple[str, Node]]


class Pipeline(Struct):
    stages: list[Node]


class Not(Struct):
    body: Node


class Subshell(Struct):
    body: Node
    background: bool = False


class Redirected(Struct):
    body: Node
    redirects: list[Redirect]


class If(Struct):
    branches: list[tuple[Node, Node]]
    otherwise: Node


class While(Struct):
    condition: Node
    body: Node
    step: Node | None = None


class For(Struct):
    name: str
    words: list[Word]
    body: Node


class Clause(Struct):
    patterns: list[Word]
    body: Node
    terminator: str = ";;"


class Case(Struct):
    subject: Word
    clauses: list[Clause]


class Function(Struct):
    name: str
    body: Node


class Condition(Struct):
    """`[[ … ]]`, with its operators as unquoted words."""

    words: list[Word]


class Calculation(Struct):
    """`(( … ))`."""

    expression: Word


class Unreadable(Struct):
    """Text with a syntax error, and the commands that can still be made out in it."""

    problem: str
    nodes: list[Node]


Node = (
    Simple
    | Sequence
    | AndOr
    | Pipeline
    | Not
    | Subshell
    | Redirected
    | If
    | While
    | For
    | Case
    | Function
    | Condition
    | Calculation
    | Unreadable
)

NOTHING = Sequence([])
ALL_ARGUMENTS: Word = (Parameter("@", quoted=True),)


def bare(word: Word) -> str | None:
    """The text of a word with no quoting and no expansion in it."""
    if len(word) == 1 and isinstance(word[0], Chars) and not word[0].quoted:
        return word[0].text
    return None
