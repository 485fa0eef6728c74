"""Finds the code that an interpreter is given: as an option, on stdin, or in a file that the script wrote."""

from collections.abc import Sequence

from interlock.effects.code.script import Script
from interlock.effects.shell.call import Call
from interlock.effects.shell.redirects import content_of
from interlock.effects.shell.values import EMPTY, UNKNOWN, Value, blur, join
from interlock.model.effect import UNKNOWN_TEXT

_LANGUAGES = {
    name: language
    for language, names in {
        "python": "python pypy ipython",
        "javascript": "node nodejs bun deno tsx ts-node zx",
        "ruby": "ruby",
        "perl": "perl",
        "php": "php",
        "lua": "lua luajit",
        "r": "Rscript R",
        "awk": "awk gawk mawk nawk",
    }.items()
    for name in names.split()
}
_CODE_OPTIONS = {"python": ("-c",), "php": ("-r",), "javascript": ("-e", "-p")}


def follow(call: Call, language: str, code: Value, arguments: Sequence[Value]) -> Value:
    script, cwd = Script(call, language, code, arguments), call.state.cwd
    call.shell.work.spend(len(code.text) // 64)
    if language == "python":
        from interlock.effects.code import python

        python.follow(script)
    else:
        from interlock.effects.code import tokens

        tokens.follow(script)
    script.enter(Value(cwd))
    return script.finish()


def _code(call: Call, language: str) -> tuple[Value | None, list[Value]]:
    """The code, if it can be seen, and its arguments."""
    first, *rest = call.operands or [Value("-")]
    if given := call.values(*_CODE_OPTIONS.get(language, ("-e",))):
        return join(given, "\n"), call.operands
    if call.argv[:2] == ("deno", "eval") or (language == "awk" and not call.has("-f")):
        return first, rest
    if language == "awk" or (language == "python" and call.has("-m")):
        return None, []
    if "://" in first.text and call.argv[0] == "deno":
        call.cause("code.download", first.text)
    code = call.state.stdin if first.text == "-" else content_of(first, call.state)
    if code is None:
        return call.shell.written(first, call.state, call.argv), rest
    # With nothing piped in, it waits for a person or only prints its version.
    return (None if code == UNKNOWN else code), rest


def interpret(call: Call) -> Value:
    language = _LANGUAGES.get(call.argv[0].partition("@")[0].rstrip("0123456789."))
    if language is None:
        return call.output()
    code, arguments = _code(call, language)
    files = (
        arguments
        if language == "awk" or (language in ("perl", "ruby") and call.has("-n", "-p", "-i"))
        else []
    )
    for file in files:
        if "=" not in file.text:
            call.use("read", file)
            if call.fits("-i=inplace" if language == "awk" else "-i"):
                call.use("modify", file)
    if code is None:
        return call.output()
    if not code.text.strip(UNKNOWN_TEXT + " \n"):
        call.shell.report.flows.run(code, call.argv)
        if not code.known and not call.shell.report.flows.is_from_file(code):
            call.unknown("code known only at run time")
        return call.output()
    output = follow(call, language, code, arguments)
    return blur([output, call.output() if files else EMPTY])
