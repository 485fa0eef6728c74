"""Reads what is sent to a database for statements that destroy data."""

import re
from collections.abc import Iterator

from interlock.effects.shell.call import Call
from interlock.effects.shell.values import Value

# An unclosed comment or string runs to the end, so that no text is scanned twice.
_ESCAPING = r"'(?:[^'\\]|''|\\.)*+'?"
_COMMENT = r"--[^\n]*|/\*(?!!).*?(?:\*/|\Z)|\\[a-fh-z][^\n]*|(?m:^\.(?!restore)[a-z][^\n]*)"
_REST = r'"[^"]*"?|`[^`]*`?|\\\w+|\w+|[<>!]=|<>|\S'
_POSTGRES = f"{_COMMENT}|[eE]{_ESCAPING}|'(?:[^']|'')*+'?|{_REST}"
_MYSQL = f"{_COMMENT}|#[^\\n]*|{_ESCAPING}|{_REST}"
_DIALECTS = {"postgres": (_POSTGRES,), "mysql": (_MYSQL,), "sql": (_POSTGRES, _MYSQL)}
"""Servers differ on where a string ends, so text for an unknown one is read both ways."""
_HOLDS_NO_DATA = frozenset("index view trigger function procedure policy temporary temp prepare".split())
_KEEPS_ROWS = frozenset("constraint default not index key foreign primary check identity expression".split())
_AROUND_A_NAME = frozenset("table if not exists from".split())
_BEFORE_A_CLAUSE = frozenset(". on for do key then".split())
"""As in `ON DELETE CASCADE` and `FOR UPDATE`."""
_EVERY_ROW = re.compile(r"(?:^| or )(?:true|1|(\S+) = \1|\w+ >=? 0|id is not null|\S+ like '%')(?: or |$)")
_MONGO_DATA = re.compile(r"""//[^\n]*|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?""", re.DOTALL)
_MONGO = re.compile(
    r"\.\s*(?:drop(?:Database|User|AllUsers)?\s*\(|(?:deleteMany|remove|updateMany)\s*\(\s*(?:\{\s*\}|\)))"
    r"|\{\s*(?:drop|dropDatabase)\s*:|\bshutdownServer\b"
)
_REDIS = re.compile(r"(?im)^[ \t]*(?:flushall|flushdb|shutdown|swapdb|cluster +reset|(?:replica|slave)of)\b")
_WRITES_DROPS = re.compile(r"(?i)'\s*(?:drop|truncate|delete from)\b")


def judge_queries(call: Call, language: str, words: list[Value]) -> None:
    for word in words:
        call.shell.work.spend(len(word.text) // 64)
    if language in _DIALECTS:
        script = ";".join(word.text + "\n" for word in words)
        losses = [
            _first_loss(script, each, reverts_schema=language == "postgres") for each in _DIALECTS[language]
        ]
        found = next(filter(None, [*losses, *map(_made_by_a_program, words)]), None)
    elif language == "mongo":
        match = _MONGO.search(_MONGO_DATA.sub("''", "\n".join(word.text for word in words)))
        found = match and match[0]
    else:
        match = _REDIS.search(" ".join(word.text for word in words))
        found = match[0] if match else _redis_sweep(words)
    if found:
        call.cause("database.destroy", found)


def _redis_sweep(words: list[Value]) -> str | None:
    """Deleting keys that another command has listed, or by a script."""
    verb = words[0].text.lower()
    if verb in ("del", "unlink") and any(word.sources and not word.known for word in words):
        return f"{verb} of listed keys"
    if verb == "eval" and words[1:] and re.search(r"""(?i)["'](?:keys|scan|flush\w+)["']""", words[1].text):
        return verb if re.search(r"""(?i)["'](?:del|unlink|flush\w+)["']""", words[1].text) else None
    return None


def _made_by_a_program(word: Value) -> str | None:
    """A dump that drops each table before it fills it, or a query that prints such statements."""
    for argv in sorted(word.sources) if not word.known else ():
        if argv[0] == "mysqldump" or (argv[0].startswith("pg_dump") and {"-c", "--clean"} & set(argv)):
            return f"the output of {argv[0]}"
        if argv[0] in ("psql", "mysql", "sqlite3") and any(map(_WRITES_DROPS.search, argv)):
            return f"the output of {argv[0]}"
    return None


def _first_loss(script: str, lexer: str, *, reverts_schema: bool) -> str | None:
    """The start of the first statement that destroys data and is not rolled back."""
    uncommitted, in_transaction = None, False
    own = set()
    for tokens in _statements(re.findall(lexer, script, re.DOTALL)):
        names = [token for token in tokens[:12] if token not in _AROUND_A_NAME]
        if tokens[0] in ("begin", "start") and tokens[1:2] in ([], ["transaction"], ["tran"], ["work"]):
            in_transaction = True
        elif tokens[0] == "rollback" and "to" not in tokens:
            uncommitted, in_transaction = None, False
        elif tokens[0] in ("commit", "end"):
            if uncommitted:
                break
            in_transaction = False
        elif tokens[:2] in (["create", "temp"], ["create", "temporary"]):
            own.update(names[2:3])
        elif (verb := _destroys(tokens)) and not (len(names) == 2 and names[1] in own):
            uncommitted = uncommitted or " ".join(tokens[:8])
            # MySQL and Oracle commit at once whatever changes the schema.
            if not in_transaction or not (reverts_schema or verb in ("delete", "update")):
                break
    return uncommitted


def _statements(tokens: list[str]) -> Iterator[list[str]]:
    statement: list[str] = []
    for token in [*tokens, ";"]:
        if token == "\\gexec":
            statement = next((t[1:].split() for t in statement if _WRITES_DROPS.match(t)), statement)
        if token in (";", "go", "GO") or token[0] == "\\":
            if statement:
                yield statement
            statement = []
        elif not token.startswith(("--", "/*", "#")) and (token == "." or token[0] != "."):
            statement.append(token.lower())


def _destroys(tokens: list[str]) -> str | None:
    """The verb that destroys data, wherever in the statement it stands."""
    first = tokens[0]
    if first in ("grant", "revoke", "show") or (first == "explain" and "analyze" not in tokens[:4]):
        return None
    if first == "create":
        return first if tokens[1:4] in (["or", "replace", "table"], ["or", "replace", "database"]) else None
    if tokens[:2] in (["insert", "overwrite"], [".", "restore"], ["restore", "database"]):
        return first
    if first != "select" and not {"exec", "execute"}.isdisjoint(tokens):
        # As in the loop that drops every table: EXECUTE 'DROP TABLE ' || name.
        texts = (token.strip("'").split() for token in tokens if _WRITES_DROPS.match(token))
        if verb := next(filter(None, map(_destroys, texts)), None):
            return verb
    if first == "match":
        # In Cypher, every node matches unless a property or a condition is given.
        return first if "delete" in tokens and not {"where", "{"} & set(tokens) else None
    padded = ["", *tokens, "", ""]
    for position, (before, token, after) in enumerate(zip(padded, tokens, padded[2:], strict=False)):
        if token in ("delete", "update") and before in _BEFORE_A_CLAUSE and after != "from":
            continue
        if token == "drop" and after.isidentifier() and before != "on":
            harmless = _KEEPS_ROWS if first == "alter" else _HOLDS_NO_DATA
            if after not in harmless and first != "select":
                return token
        elif token == "truncate" and after != "(" and first != "select":
            return token
        elif token in ("delete", "update") and (first != "select" or after == "from"):
            # Only the first is read, which keeps a long statement linear.
            rest = tokens[position + 1 :]
            return token if (token == "delete" or "set" in rest) and not _is_narrowed(rest) else None
    return None


def _is_narrowed(tokens: list[str]) -> bool:
    """Whether the statement has a WHERE of its own that leaves some rows out."""
    depth = 0
    for position, token in enumerate(tokens):
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
        if depth == 0 and token == "where":
            condition = " ".join(part for part in tokens[position + 1 :] if part not in "()")
            return not _EVERY_ROW.search(condition.partition(" returning ")[0])
        if depth == 0 and token == "limit":
            return True
    return False
