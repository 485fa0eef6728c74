"""GNU parallel, which makes a script for each of its inputs."""

import re
import shlex

from msgspec.structs import replace

from interlock.effects.shell import limits
from interlock.effects.shell.call import Call
from interlock.effects.shell.values import EMPTY, Value, blur, join

_PLACEHOLDER = re.compile(r"\{\d*[./#%]*\}")


def parallel(call: Call) -> Value:
    words = call.operands
    split = next((n for n, word in enumerate(words) if word.text.startswith(":::")), len(words))
    template, stdin = join(words[:split], " "), call.state.stdin
    items = [word for word in words[split:] if not word.text.startswith(":::")]
    if not words[split:]:
        items = [stdin.derive(line) for line in re.split("[\n\0]", stdin.text) if line]
    if len(items) > limits.MATCHES or call.has("-a") or any(word.text == "::::" for word in words):
        items = [blur([stdin, *items])]
    text = template.text.replace((call.value("-I") or Value("{}")).text or "{}", "{}")
    text = text if _PLACEHOLDER.search(text) else text + " {}"
    state = replace(call.state, stdin=EMPTY).new_shell()
    for item in items:
        # The script stays known, with the input as its argument. `{.}` and the like are taken for all of it.
        script = template.derive(_PLACEHOLDER.sub('"$1"', text)) if split else item
        if call.has("-S"):
            from interlock.effects.shell.elsewhere import run_elsewhere

            run_elsewhere(call, script.derive(script.text.replace('"$1"', shlex.quote(item.text))), "remote")
        else:
            call.start_script(script, replace(state, arguments=(replace(item, literal=False),)))
    return call.output()
