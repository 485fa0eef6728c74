"""Follows Python's syntax tree once, keeping what is known of each name's text."""

import ast
import re
import warnings

from interlock.effects.code.script import WHOLE_ENVIRONMENT, Script, flatten, roles, sequence
from interlock.effects.shell import limits
from interlock.effects.shell.values import UNKNOWN, Value, blur, join
from interlock.model.effect import UNKNOWN_TEXT

_PLACEHOLDER = re.compile(r"%[sdr]|\{\w*\}")
_MOST_ROUNDS = 32
_FILLED_IN = "_known_only_at_run_time_"


def follow(script: Script) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            # What the shell fills in must still parse where it stands outside a string.
            tree = ast.parse(script.text.text.replace(UNKNOWN_TEXT, _FILLED_IN))
    except (SyntaxError, ValueError, MemoryError):
        # A newer Python may accept it.
        from interlock.effects.code import tokens

        tokens.follow(script)
    else:
        _Walk(script).everything(tree)


class _Walk:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._roles = roles("python")
        self._names: dict[str, Value] = {}
        self._imports: dict[str, str] = {}
        self._stars: list[str] = []
        self._functions: dict[str, ast.FunctionDef | ast.AsyncFunctionDef] = {}
        self._called: set[str] = set()
        self._active: set[str] = set()
        self._returned: list[Value] = []

    def everything(self, tree: ast.Module) -> None:
        self._value(tree)
        # A function that is not called by name may be a callback.
        for name in list(self._functions):
            if name not in self._called:
                self._enter(name, [], {})

    def _value(self, node: ast.AST | None) -> Value:
        self._script.call.shell.work.spend(1)
        match node:
            case None:
                return UNKNOWN
            case ast.Constant(value=str() | bytes() | int() as constant):
                text = constant.decode(errors="replace") if isinstance(constant, bytes) else constant
                return Value(text.replace(_FILLED_IN, UNKNOWN_TEXT) if isinstance(text, str) else "0")
            case ast.JoinedStr(values):
                return join([self._value(part) for part in values])
            case ast.FormattedValue(value) | ast.Await(value) | ast.Starred(value) | ast.Expr(value):
                return self._value(value)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return sequence(self._spread(items))
            case ast.Name() | ast.Attribute():
                return self._named(node)
            case ast.Subscript(value, index):
                return self._element(value, index)
            case ast.BinOp(left, operator, right):
                return self._combine(self._value(left), operator, self._value(right))
            case ast.Call():
                return self._call(node)
            case ast.Compare():
                self._children(node)
                return UNKNOWN
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return sequence(self._comprehend(node.generators, node.elt))
        return self._statement(node)

    def _statement(self, node: ast.AST) -> Value:
        match node:
            case ast.Import(names):
                self._imports.update({alias.asname: alias.name for alias in names if alias.asname})
            case ast.ImportFrom(module, names):
                self._imports.update({each.asname or each.name: f"{module}.{each.name}" for each in names})
                self._stars += [module or ""] * (names[0].name == "*")
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._bind(target, result)
            case ast.AnnAssign(target=target, value=value) | ast.NamedExpr(target, value):
                return self._bind(target, self._value(value))
            case ast.AugAssign(target, operator, value):
                self._bind(target, self._combine(self._value(target), operator, self._value(value)))
            case ast.withitem(expression, target):
                self._bind(target, self._value(expression))
            case ast.For(target, iterable, body, orelse):
                for item in self._rounds(iterable):
                    self._bind(target, item)
                    self._all(body)
                self._all(orelse)
            case ast.If(test, body, orelse):
                self._value(test)
                outer = self._narrow(test)
                self._all(body)
                self._names.update(outer)
                self._all(orelse)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._functions[node.name] = node
            case ast.Return(value):
                self._returned.append(self._value(value))
            case _:
                return self._children(node)
        return UNKNOWN

    def _spread(self, nodes: list[ast.expr]) -> list[Value]:
        values = []
        for node in nodes:
            value = self._value(node)
            values += flatten([value]) if isinstance(node, ast.Starred) else [value]
        return values

    def _all(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            self._value(node)

    def _children(self, node: ast.AST) -> Value:
        return blur([self._value(child) for child in ast.iter_child_nodes(node)])

    def _rounds(self, iterable: ast.expr) -> list[Value]:
        value = self._value(iterable)
        few = value.items and len(value.items) <= _MOST_ROUNDS and not self._script.call.shell.work.scarce
        return list(value.items or ()) if few else [blur([value])]

    def _comprehend(self, generators: list[ast.comprehension], element: ast.expr) -> list[Value]:
        if not generators:
            return [self._value(element)]
        results = []
        for item in self._rounds(generators[0].iter):
            self._bind(generators[0].target, item)
            for test in generators[0].ifs:
                self._value(test)
                self._narrow(test)
            results += self._comprehend(generators[1:], element)
        return results

    def _narrow(self, test: ast.expr) -> dict[str, Value]:
        """Take in what `name.endswith(".pyc")` says of a file's name. Gives the old value."""
        match test:
            case ast.BoolOp(ast.And(), tests):
                return {name: old for each in tests[::-1] for name, old in self._narrow(each).items()}
            case (
                ast.Call(ast.Attribute(ast.Name(name), "endswith"), [ast.Constant(str(end))])
                | ast.Compare(
                    ast.Attribute(ast.Name(name), "suffix" | "name"), [ast.Eq()], [ast.Constant(str(end))]
                )
                | ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(str(end))])
            ) if (old := self._names.get(name, UNKNOWN)).text.endswith(UNKNOWN_TEXT):
                self._names[name] = old.derive(old.text + "/" * (not end.startswith(".")) + end)
                return {name: old}
        return {}

    def _bind(self, target: ast.expr | None, value: Value) -> Value:
        if isinstance(target, ast.Name):
            self._names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            fits = value.items is not None and len(value.items) == len(target.elts)
            for index, each in enumerate(target.elts):
                self._bind(each, value.items[index] if fits and value.items else blur([value]))
        return value

    def _dotted(self, node: ast.expr) -> str:
        """The full name of a module's member, or nothing for any other value."""
        match node:
            case ast.Name(name) if name not in self._names:
                starred = (f"{module}.{name}" for module in self._stars if f"{module}.{name}" in self._roles)
                return self._imports.get(name) or next(starred, name)
            case ast.Attribute(value, name) if owner := self._dotted(value):
                return f"{owner}.{name}"
            case ast.Call(
                ast.Name("__import__") | ast.Attribute(attr="import_module"), [ast.Constant(str(name))]
            ):
                return name
        return ""

    def _named(self, node: ast.Name | ast.Attribute) -> Value:
        name = self._dotted(node)
        if name == "os.environ":
            return WHOLE_ENVIRONMENT
        if name in ("sys.argv", "sys.executable"):
            return sequence([UNKNOWN, *self._script.arguments]) if name == "sys.argv" else Value("python")
        if isinstance(node, ast.Name):
            return self._names.get(node.id, UNKNOWN)
        owner = self._value(node.value)
        if node.attr == "name" and owner == self._script.perform("temporary", ()):
            return owner
        return self._script.perform("parent", [owner]) if node.attr == "parent" else blur([owner])

    def _element(self, node: ast.expr, index: ast.expr) -> Value:
        whole, key = self._value(node), self._value(index)
        if whole is WHOLE_ENVIRONMENT:
            return self._script.variable(key)
        match index:
            case ast.Constant(int(number)) if whole.items and number < len(whole.items):
                return whole.items[number]
            case ast.Slice(ast.Constant(int(number)), None, None) if whole.items:
                return sequence(whole.items[number:])
        # One piece of a secret file is most often a name, or a value that the script goes on to use.
        return UNKNOWN if isinstance(index, ast.Constant) and index.value == 0 else blur([whole])

    def _combine(self, left: Value, operator: ast.operator, right: Value) -> Value:
        if isinstance(operator, ast.Div):
            return self._script.perform("path", [left, right])
        if isinstance(operator, ast.Mod):
            return _format(left, flatten([right]))
        if not isinstance(operator, ast.Add):
            return blur([left, right])
        if left.items is None and right.items is None:
            self._script.call.shell.work.spend(len(left.text) // 256)
            return join([left, right])
        return sequence(flatten([left, right])[: limits.MATCHES])

    def _call(self, node: ast.Call) -> Value:
        function, name = node.func, self._dotted(node.func)
        values = self._spread(node.args)
        named = {keyword.arg or "": self._value(keyword.value) for keyword in node.keywords}
        if name in self._functions:
            return self._enter(name, values, named)
        if name == "map" and node.args and (role := self._role(self._dotted(node.args[0]))):
            return sequence([self._script.perform(role, [item]) for item in flatten(values[1:2])])
        if name == "os.chdir" and values:
            self._script.enter(values[0])
        if role := self._role(name):
            return self._script.perform(role, values or list(named.values())[:1], named)
        if not isinstance(function, ast.Attribute):
            return blur([self._value(function), *values, *named.values()])
        owner = self._value(function.value)
        match function:
            case ast.Attribute(ast.Call(ast.Name("open"), [path, ast.Constant("w" | "wb")]), "close"):
                return self._script.perform("empty", [self._value(path)])
        if function.attr == "format":
            return _format(owner, values)
        if function.attr == "join" and values and values[0].items is not None and owner.known:
            return join(values[0].items, owner.text)
        if function.attr == "append" and owner.items is not None:
            return self._bind(function.value, sequence([*owner.items, *values][: limits.MATCHES]))
        role = self._roles.get("." + function.attr, "")
        # A data frame has a `rename` too, and a module an `open`.
        if role in ("move", "open") and not owner.text.strip(UNKNOWN_TEXT):
            role = ""
        return self._script.perform(role, [owner, *values], named)

    def _role(self, name: str) -> str:
        parts = name.split(".")
        return self._roles.get(".".join(parts[-2:]) if parts[1:] else f"builtins.{name}", "")

    def _enter(self, name: str, values: list[Value], named: dict[str, Value]) -> Value:
        if name in self._active:
            return blur(values)
        function, outer, returned = self._functions[name], dict(self._names), self._returned
        self._script.call.shell.work.spend(len(outer) // 16)
        self._called.add(name)
        self._active.add(name)
        parameters = [each.arg for each in function.args.posonlyargs + function.args.args]
        defaults = zip(parameters[::-1], map(self._value, function.args.defaults[::-1]), strict=False)
        self._names |= dict.fromkeys(parameters, UNKNOWN) | dict(defaults) | named
        self._names |= dict(zip(parameters, values, strict=False))
        if function.args.vararg:
            self._names[function.args.vararg.arg] = sequence(values[len(parameters) :] or [UNKNOWN])
        results: list[Value] = []
        self._returned = results
        self._all(function.body)
        self._names, self._returned = outer, returned
        self._active.remove(name)
        return results[0] if len(results) == 1 else blur(results)


def _format(template: Value, values: list[Value]) -> Value:
    rest = values[::-1]
    return join([template, *values]).derive(
        _PLACEHOLDER.sub(lambda _: rest.pop().text if rest else UNKNOWN_TEXT, template.text)
    )
