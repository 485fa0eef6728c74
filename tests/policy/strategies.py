"""Random rules and effects from a vocabulary small enough that they often meet."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from policy.support import WORKSPACE, run

from interlock.model.effect import Effect

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)

TRAITS = ["lost", "named", "folder", "confined", "vital"]
PATTERNS = {
    "command": ["git", "git push", "git p*", "git * -f", "*", "g*", "*e", "make", "./make", "/bin/git log"],
    "tool": ["pay", "pay_*", "*_all", "*", "p?y*", "*a*"],
    "path": ["a", "a/b", "*.py", "a/**", "**/b", "/", ".", "b/", "=a", ".env"],
    "host": ["x.test", "*.test", "X.*"],
    "agent": ["coder", "c*", "bot"],
    "effect": ["file.*", "file.delete", "process.exec", "*", "tool.call"],
}
COMMANDS = [
    "git push",
    "git push -f",
    "git log",
    "git $X",
    "$X",
    "./make",
    "make",
    "/bin/git log",
    "git p$X -f",
]


def _list_of(patterns):
    return st.lists(st.sampled_from(patterns * 3 + [f"!{each}" for each in patterns]), min_size=1, max_size=2)


_matcher = st.one_of(
    *(st.tuples(st.just(key), _list_of(patterns)) for key, patterns in PATTERNS.items()),
    st.tuples(st.just("when"), st.sampled_from(TRAITS[:2])),
    st.tuples(st.just("unless"), st.sampled_from(TRAITS[2:])),
)
matchers = st.lists(_matcher, min_size=1, max_size=2).map(dict)
verdicts = st.sampled_from(["allow", "ask", "deny"])


def _effects():
    yield from (run(text, *traits) for text in COMMANDS for traits in ([], ["wrapper"]))
    yield from (Effect("tool.call", tool=tool) for tool in ["pay", "pay_all", "list_all", "other"])
    yield from (Effect("net.connect", host=host) for host in ["x.test", "Y.TEST", "x.example"])
    for path in ["a", "a/b", "c/b/d.py", ".env"]:
        for kind, traits in [("modify", []), ("delete", ["lost"]), ("delete", ["folder", "vital"])]:
            yield Effect(f"file.{kind}", f"{WORKSPACE}/{path}", frozenset(traits), argv=("make",))
    yield Effect("file.create", "/etc/a", frozenset({"outside", "confined"}))


EFFECTS = list(_effects())
