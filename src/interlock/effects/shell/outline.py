"""A script's keywords and operators, and the tree that tree-sitter-bash makes of them."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from interlock.effects.shell import limits, syntax
from interlock.effects.shell.syntax import NOTHING, Clause, Node, Redirect
from interlock.effects.shell.words import ShellSyntaxError

if TYPE_CHECKING:
    import tree_sitter

_TIME = syntax.Simple([], [(syntax.Chars("time", quoted=False),)], [])


@cache
def _language() -> tree_sitter.Language:
    # The import costs more than judging most scripts, and a plain list of commands does without it.
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


class Outline:
    """Collects tokens. What a token stands for is kept under its offset in the outline's text."""

    def __init__(self) -> None:
        self.open: list[Node | None] = []
        """The compound commands that have begun and not ended."""
        self._tokens: list[str] = []
        self._offset = 0
        self._nodes: dict[int, Node] = {}
        self._prefixes: dict[int, list[str]] = {}
        self._redirects: dict[int, list[Redirect]] = {}
        self._complete = False
        """Whether a command has just ended."""
        self._stages = 0
        self._problem = ""

    def _add(self, token: str, node: Node | None = None, *, complete: bool = False) -> None:
        if node is not None:
            self._nodes[self._offset] = node
        self._tokens.append(token)
        self._offset += len(token) + 1
        self._complete = complete

    def _require(self, condition: bool, token: str) -> None:
        # Noting plain errors here spares tree-sitter its error recovery, which is not linear.
        if not condition and not self._problem:
            self._problem = f"an unexpected {token}"

    def command(self, node: Node, redirects: list[Redirect]) -> None:
        self._require(not self._complete, "word")
        self._add("c", syntax.Redirected(node, redirects) if redirects else node, complete=True)

    def prefix(self, keyword: str) -> None:
        self._prefixes.setdefault(self._offset, []).append(keyword)

    def function(self, header: syntax.Function) -> None:
        self._add("f ( )", header)

    def operator(self, token: str) -> None:
        if token == ";" and self._tokens and self._tokens[-1] == "for v in w":
            return
        self._require(self._complete, token)
        self._stages = self._stages + 1 if token in ("|", "|&") else 0
        if self._stages >= limits.PIPELINE_LENGTH:
            raise limits.exceeded(f"a pipeline has more than {limits.PIPELINE_LENGTH} commands")
        self._add("|" if token == "|&" else token)

    def end_line(self) -> None:
        if self._complete:
            self.operator(";")

    def begin(self, token: str, header: Node | None = None) -> None:
        self._require(not self._complete, token.split()[0])
        self.open.append(header)
        self._add(token, header)

    def divide(self, token: str) -> None:
        if self._complete or (self._tokens and self._tokens[-1] == "for v in w"):
            self._add(";")
        self._require(bool(self.open) and self._tokens[-1] in ";&", token)
        self._add(token)

    def close(self, token: str, redirects: list[Redirect]) -> None:
        self._require(bool(self.open), token)
        if token == "esac" and self._tokens and self._tokens[-1] not in (";;", "case w in"):
            self.end_clause(";;")
        elif token != "esac":
            self.end_line()
        self._add(token, complete=True)
        self._redirects[self._offset - 1] = redirects
        del self.open[-1:]

    def _case(self) -> syntax.Case:
        if not self.open or not isinstance(case := self.open[-1], syntax.Case):
            raise ShellSyntaxError("a clause outside a case statement")
        return case

    def begin_clause(self, clause: Clause) -> None:
        self._case().clauses.append(clause)
        self._add("1 )")

    def end_clause(self, terminator: str) -> None:
        for clause in self._case().clauses[-1:]:
            clause.terminator = terminator
        self._add(";;")

    def unreadable(self, problem: str) -> Node:
        return syntax.Unreadable(problem, list(self._nodes.values()))

    def build(self) -> Node:
        self.end_line()
        self._require(not self.open and (not self._tokens or self._tokens[-1] in ";&"), "end")
        if self._problem:
            return self.unreadable(self._problem)
        if not self._prefixes and set(self._tokens) <= {"c", ";"}:
            return syntax.Sequence(list(self._nodes.values()))
        import tree_sitter

        root = tree_sitter.Parser(_language()).parse(" ".join(self._tokens).encode()).root_node
        try:
            if root.has_error:
                raise ShellSyntaxError("keywords or operators out of order")
            return self._sequence(root.children)
        except ShellSyntaxError as error:
            return self.unreadable(str(error))

    def _sequence(self, trees: list[tree_sitter.Node]) -> Node:
        nodes: list[Node] = []
        for tree in trees:
            if tree.is_named:
                nodes.append(self._list(tree))
            elif tree.type == "&":
                nodes[-1] = syntax.Subshell(nodes[-1], background=True)
        return nodes[0] if len(nodes) == 1 else syntax.Sequence(nodes)

    def _list(self, tree: tree_sitter.Node) -> Node:
        """Flatten `&&`, `||` and `|`, and group them again by bash's precedence."""
        pipelines: list[list[tree_sitter.Node]] = [[]]
        operators = []
        stack = [tree]
        while stack:
            top = stack.pop()
            if top.type in ("list", "pipeline"):
                stack += reversed(top.children)
            elif top.type in ("&&", "||"):
                operators.append(top.type)
                pipelines.append([])
            elif top.type != "|":
                pipelines[-1].append(top)
        first, *rest = map(self._pipeline, pipelines)
        return syntax.AndOr(first, list(zip(operators, rest, strict=True))) if rest else first

    def _pipeline(self, trees: list[tree_sitter.Node]) -> Node:
        stages = [self._command(tree) for tree in trees]
        node = stages[0] if len(stages) == 1 else syntax.Pipeline(stages)
        prefixes = self._prefixes.get(trees[0].start_byte, [])
        if "coproc" in prefixes:
            node = syntax.Subshell(node, background=True)
        if prefixes.count("!"):
            node = syntax.Not(node) if prefixes.count("!") % 2 else syntax.Not(syntax.Not(node))
        return syntax.Sequence([_TIME, node]) if "time" in prefixes else node

    def _command(self, tree: tree_sitter.Node) -> Node:
        header, children = self._nodes.get(tree.start_byte), tree.children
        if tree.type == "command" and header is not None and tree.end_byte == tree.start_byte + 1:
            return header
        if tree.type == "function_definition" and isinstance(header, syntax.Function):
            return syntax.Function(header.name, self._command(children[-1]))
        node = self._compound(tree.type, header, children)
        redirects = self._redirects.get(tree.end_byte)
        return syntax.Redirected(node, redirects) if redirects else node

    def _compound(self, shape: str, header: Node | None, children: list[tree_sitter.Node]) -> Node:
        match shape, header:
            case "subshell", None:
                return syntax.Subshell(self._sequence(children))
            case "compound_statement", None:
                return self._sequence(children)
            case "if_statement", None:
                return self._if(children)
            case "while_statement", None:
                condition = self._sequence(children[:-1])
                if children[0].type == "until":
                    condition = syntax.Not(condition)
                return syntax.While(condition, self._sequence(children[-1].children))
            case "for_statement", syntax.For(name, words):
                return syntax.For(name, words, self._sequence(children[-1].children))
            case "for_statement", syntax.Sequence([start, syntax.While(test, _, step)]):
                return syntax.Sequence(
                    [start, syntax.While(test, self._sequence(children[-1].children), step)]
                )
            case "case_statement", syntax.Case(subject, clauses) if len(clauses) == len(children) - 4:
                bodies = [self._sequence(item.children[2:]) for item in children[3:-1]]
                pairs = zip(clauses, bodies, strict=True)
                return syntax.Case(subject, [Clause(c.patterns, body, c.terminator) for c, body in pairs])
        raise ShellSyntaxError(f"an unknown shape of {shape}")

    def _if(self, children: list[tree_sitter.Node]) -> Node:
        clauses = [[child for child in children if not child.type.endswith("_clause")]]
        clauses += [child.children for child in children if child.type.endswith("_clause")]
        otherwise = self._sequence(clauses.pop()) if clauses[-1][0].type == "else" else NOTHING
        branches = []
        for clause in clauses:
            then = [child.type for child in clause].index("then")
            branches.append((self._sequence(clause[:then]), self._sequence(clause[then:])))
        return syntax.If(branches, otherwise)
