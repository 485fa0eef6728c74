import pytest
from policy.support import HOME, call, decide, file, outcome, policy_of, rule, run

from interlock.model.effect import Effect

NONE = 'extends = "none"\n'


def verdicts(effect, keys, **action):
    """What a rule with these matchers does as an allow and as a deny."""
    allowing = policy_of(NONE + rule("r", "allow", **keys))
    denying = policy_of(rule("all", "allow", effect="*") + rule("r", "deny", **keys))
    return "r" in decide(allowing, effect, **action).rules, decide(denying, effect, **action).verdict


BOTH, NEITHER = (True, "deny"), (False, "allow")
ONLY_DENIES, ONLY_ASKS = (False, "deny"), (False, "ask")


@pytest.mark.parametrize(
    ("pattern", "command", "expected"),
    [
        ("make deploy", "make deploy prod", BOTH),
        ("make deploy", "make deploy-docs", NEITHER),
        ("make deploy", "make", NEITHER),
        ("make deploy", "echo make deploy", NEITHER),
        ("make  'two words'", "make 'two words'", BOTH),
        ("make deploy-*", "make deploy-docs", BOTH),
        ("cat ~/.ssh/*", f"cat {HOME}/.ssh/id", BOTH),
        ("cat ~/.ssh/*", "cat ~/.ssh/id", BOTH),
        ("[ -f", "[ -f x ]", BOTH),
        ("make", "/usr/bin/make", BOTH),
        ("make", "./make", ONLY_DENIES),
        ("make", "/srv/demo/app/make", ONLY_DENIES),
        ("make", "/tmp/make", ONLY_DENIES),
        ("make", "/usr/../tmp/make", ONLY_DENIES),
        ("make", "../../../usr/bin/make", ONLY_DENIES),
        ("py*", "py/../evil", NEITHER),
        ("*", "./anything", BOTH),
        ("./deploy.sh", "./deploy.sh", BOTH),
        ("tools/deploy.sh", "/srv/demo/app/tools/deploy.sh", BOTH),
        ("tools/deploy.sh", "./deploy.sh", ONLY_DENIES),
        ("./make", "make", NEITHER),
        ("./tools/*", "tools/x", BOTH),
        ("./tools/*", "tools/../x", NEITHER),
        ("./tools/*", "ls", NEITHER),
        ("/usr/bin/rm", "rm", ONLY_DENIES),
        ("git push", "git $X", ONLY_ASKS),
        ("git push --force", "git $X", ONLY_ASKS),
        ("git push", "git pu$X", ONLY_ASKS),
        ("git push", "$X", ONLY_ASKS),
        ("git push", "git log-$X", NEITHER),
        ("git push", "git $X.txt", NEITHER),
        ("git push", "hg $X", NEITHER),
        ("git push", "git push $X", BOTH),
        ("git push", "$X/git push", ONLY_DENIES),
        ("git push", "$X/eslint push", NEITHER),
        ("rm *", "rm $X", ONLY_DENIES),
        (["git", "!git push"], "git log", BOTH),
        (["!git push", "git"], "git push", NEITHER),
        (["git", "!git push"], "git $X", ONLY_DENIES),
        ("!grep", "ls", BOTH),
        ("!grep", "/bin/grep", NEITHER),
        ("!grep", "./grep", ONLY_DENIES),
    ],
)
def test_command(pattern, command, expected):
    assert verdicts(run(command), {"command": pattern}) == expected


def test_a_workspace_in_a_system_folder_holds_no_installed_programs():
    policy = policy_of(NONE + rule("r", "allow", command="make"), workspace="/usr/src/app")
    assert outcome(policy, run("/usr/src/app/make")) == "deny unmatched"


@pytest.mark.parametrize(
    ("pattern", "effect", "matches"),
    [
        ("*.pem", file("read", "a/b/key.pem"), True),
        ("*.pem", file("read", "/etc/key.pem"), False),
        ("*.pem", file("read", "line\nbreak\udcff.pem"), True),
        ("data", file("read", "a/data/b/c"), True),
        ("data", file("read", "database"), False),
        ("./data", file("read", "a/data"), False),
        ("src/*.py", file("read", "src/a.py"), True),
        ("src/*.py", file("read", "src/x/a.py"), False),
        ("src/*.py", file("read", "x/src/a.py"), False),
        ("src/**/*.py", file("read", "src/a.py"), True),
        ("src/**", file("read", "src", "folder"), False),
        ("data/", file("read", "a/data"), False),
        ("data/", file("read", "a/data", "folder"), True),
        ("=data", file("read", "a/data"), True),
        ("=data", file("read", "data/a"), False),
        ("~/.ssh", file("read", f"{HOME}/.ssh/id"), True),
        ("~", file("read", HOME), True),
        ("/", file("read", "/"), True),
        ("/etc", file("read", "etc/x"), False),
        ("../lib", file("read", "/srv/demo/lib/x"), True),
        (".", file("read", "/srv/demo/app-fix/x"), False),
        ("app/[[]id]", file("read", "app/[id]/page.tsx"), True),
        ("[^a]", file("read", "b"), True),
        (["*.py", "!vendor"], file("read", "vendor/a.py"), False),
        ("!src", file("read", "/etc/x"), True),
        ("!src", run("ls"), False),
    ],
)
def test_path(pattern, effect, matches):
    assert verdicts(effect, {"path": pattern}) == (BOTH if matches else NEITHER)


def test_the_workspace_path_is_never_read_as_a_glob():
    policy = policy_of(workspace="/srv/[a]*/**")
    assert outcome(policy, file("create", "/srv/[a]*/**/x")) == "allow default-workspace"
    assert outcome(policy, file("create", "/srv/a/b/x")) == "ask unmatched"


@pytest.mark.timeout(20)
def test_globs_do_not_backtrack_exponentially():
    stars = "*a" * 40 + "*b*"
    policy = policy_of(rule("p", "deny", path=[stars, "**/a/" * 40 + "b"]) + rule("t", "deny", tool=stars))
    effects = file("read", "a" * 250), file("read", "a/" * 2000 + "a"), call("a" * 5000)
    assert outcome(policy, *effects) == "ask unmatched"


@pytest.mark.parametrize(
    ("keys", "effect", "expected"),
    [
        ({"host": "*.Example.com"}, Effect("net.connect", host="API.example.COM."), BOTH),
        ({"host": "*.example.com"}, Effect("net.connect", host="badexample.com"), NEITHER),
        ({"host": "!example.com"}, call("x"), NEITHER),
        ({"tool": "refund_*"}, call("refund_order"), BOTH),
        ({"tool": "refund_*"}, call("Refund_order"), NEITHER),
        ({"tool": "x", "agent": "cod*"}, call("x"), BOTH),
        ({"tool": "x", "agent": "bot"}, call("x"), NEITHER),
        ({"effect": ["file.*", "!file.read"]}, file("read", "a"), NEITHER),
        ({"when": ["lost", "named"]}, file("delete", "a", "named"), NEITHER),
        ({"when": ["lost", "named"]}, file("delete", "a", "lost", "named"), BOTH),
    ],
)
def test_names_and_traits(keys, effect, expected):
    assert verdicts(effect, keys) == expected


def test_tool_matches_every_effect_of_the_call():
    assert verdicts(file("create", "a"), {"tool": "Write"}, tool="Write") == BOTH


@pytest.mark.parametrize(
    ("test", "value", "expected"),
    [
        ("EUR", "EUR", BOTH),
        ("EUR", "USD", NEITHER),
        ("EUR", ["EUR"], ONLY_ASKS),
        ("EUR", None, NEITHER),
        (1, 1.0, BOTH),
        (1, True, ONLY_ASKS),
        (False, False, BOTH),
        ({"equal": 0}, 0, BOTH),
        (["eu", "us"], "us", BOTH),
        ({"one_of": ["eu"]}, "us", NEITHER),
        ({"min": 0, "max": 5}, 5, BOTH),
        ({"min": 0, "max": 5}, -1, NEITHER),
        ({"min": 5}, 10**400, BOTH),
        ({"min": 5}, "9000", ONLY_ASKS),
        ({"min": 5}, float("nan"), ONLY_ASKS),
        ({"pattern": r".*@example\.com"}, "a\nb@example.com", BOTH),
        ({"pattern": r".*@example\.com"}, "a@example.com.test", NEITHER),
        ({"pattern": ".*"}, "\udcff", ONLY_ASKS),
        ({"pattern": ".*"}, 3, ONLY_ASKS),
    ],
)
def test_args(test, value, expected):
    assert verdicts(call("t"), {"args": {"x": test}}, args={"x": value}) == expected
    assert verdicts(call("t"), {"args": {"a.x": test}}, args={"a": {"x": value}}) == expected


def test_args_that_are_absent_or_of_another_shape():
    assert verdicts(call("t"), {"args": {"a.x": 1}}) == NEITHER
    assert verdicts(call("t"), {"args": {"a.x": 1}}, args={"a": [{"x": 1}]}) == ONLY_ASKS
