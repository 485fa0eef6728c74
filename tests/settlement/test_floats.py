"""No float comes near money: this reads the source, and fails on each way of making one."""

import ast
import re
from pathlib import Path

import pytest

import interlock

SOURCE = Path(interlock.__file__).parent
ABOUT_MONEY = re.compile(r"settlement/|money|price|stripe")
MONEY_MODULES = ("interlock.formats.money", "interlock.settlement")
NAMES = {"float", "complex", "FloatRange", "FLOAT", "total_seconds", "timestamp", "truediv", "st_mtime"}
EXACT_IN = {
    "math": {"ceil", "floor", "gcd", "lcm", "isqrt", "prod", "comb", "trunc"},
    "statistics": {"median_low", "median_high", "mode"},
    "random": {"randint", "randrange", "choice", "sample", "shuffle", "getrandbits"},
    "time": {"time_ns", "monotonic_ns", "perf_counter_ns", "sleep", "strftime", "gmtime", "localtime"},
}
IN_SQL = re.compile(r"\b(REAL|FLOAT\d*|DOUBLE PRECISION)\b|\bSELECT\b.*\b(?i:avg|total)\(")
IN_SCRIPTS = re.compile(r"\b(parseFloat|toFixed|toPrecision|valueAsNumber)\b|\bNumber\(")


def is_fraction(node):
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.FloorDiv):
        return is_fraction(node.left) or is_fraction(node.right)
    return isinstance(node, ast.Call) and ast.unparse(node.func) in ("Fraction", "parse_number", "Path")


def is_inexact(module, name):
    return name in NAMES or (module in EXACT_IN and name not in EXACT_IN[module])


def makes_float(node, modules):
    match node:
        case ast.Constant(value=float() | complex()):
            return True
        case ast.Constant(value=str(text)):
            return bool(IN_SQL.search(text))
        case ast.BinOp(op=ast.Div(), right=right):
            is_path = isinstance(right, ast.JoinedStr) or isinstance(getattr(right, "value", None), str)
            return not (is_path or is_fraction(node))
        case ast.AugAssign(op=ast.Div()):
            return not is_fraction(node.value)
        case ast.BinOp(op=ast.Pow(), right=ast.UnaryOp(op=ast.USub())):
            return not is_fraction(node)
        case ast.FormattedValue(format_spec=ast.JoinedStr(values=[*_, ast.Constant(value=spec)])):
            return bool(re.search(r"\.\d+[efg%]$", spec))
        case ast.Name(id=name):
            return name in ("float", "complex")
        case ast.Attribute(value=owner, attr=name):
            return is_inexact(modules.get(getattr(owner, "id", None)), name)
        case ast.ImportFrom(module=module, names=names):
            return any(is_inexact(module, each.name) for each in names)
    return False


def near_money(path, tree):
    """A whole file that is about money. Elsewhere, each function that uses what such a file gives it."""
    if ABOUT_MONEY.search(path):
        return [tree]
    borrowed = {
        each.asname or each.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for each in node.names
        if f"{node.module}.{each.name}".startswith(MONEY_MODULES)
    }
    return [
        function
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        and any(isinstance(node, ast.Name) and node.id in borrowed for node in ast.walk(function))
    ]


def floats_in(path, text):
    if path.endswith(".js"):
        lines = enumerate(text.splitlines(), 1) if ABOUT_MONEY.search(path) else ()
        return [f"{path}:{number}: {line.strip()}" for number, line in lines if IN_SCRIPTS.search(line)]
    if not (ABOUT_MONEY.search(path) or "money" in text or "settlement" in text):
        return []
    tree = ast.parse(text)
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.Import))
    modules = {each.asname or each.name: each.name for node in imports for each in node.names}
    found = {node for part in near_money(path, tree) for node in ast.walk(part) if makes_float(node, modules)}
    return sorted(f"{path}:{node.lineno}: {ast.unparse(node)[:80]}" for node in found)


def test_no_float_is_near_money():
    files = {
        file.relative_to(SOURCE).as_posix(): file.read_text(encoding="utf-8")
        for pattern in ("*.py", "*.js")
        for file in SOURCE.rglob(pattern)
    }
    assert {"formats/money.py", "settlement/books.py", "cli/money/books.py"} <= set(files)
    found = [line for path, text in files.items() for line in floats_in(path, text)]
    assert not found, "\n".join(["Use integers, // or Fraction(a, b):", *found])


@pytest.mark.parametrize(
    "code",
    [
        "fee = units * 0.05",
        "fee = units * 1e3",
        "fee = float(text)",
        "def fee(rate: float): ...",
        "fee = units / 100",
        "fee /= 100",
        "fee = units * 10**-2",
        "import time as clock; now = clock.time()",
        "from time import monotonic",
        "now = when.timestamp()",
        "import math; fee = math.sqrt(units)",
        "import statistics; fair = statistics.median(prices)",
        "shown = f'{units:.2f}'",
        "SCHEMA = 'CREATE TABLE fees (fee REAL)'",
        "QUERY = 'SELECT avg(units) FROM fees'",
    ],
)
def test_each_way_of_making_a_float_is_found(code):
    assert len(floats_in("settlement/new.py", code)) == 1
    inside = f"from interlock.formats.money import Amount\ndef pay():\n    Amount\n    {code}"
    assert len(floats_in("gate/other.py", inside)) == 1
    assert floats_in("gate/other.py", code) == []


def test_a_float_in_the_money_page_is_found():
    assert floats_in("server/web/money/sums.js", "const total = parseFloat(row.amount);")


def test_exact_arithmetic_passes():
    code = "import math, time; units // 100, Fraction(units) / 3, math.ceil(share), time.time_ns(), folder / 'name'"
    assert floats_in("settlement/new.py", code) == []
