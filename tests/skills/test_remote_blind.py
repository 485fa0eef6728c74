"""A gateway that cannot see a path or a host is never more lenient than one that can."""

import pytest
from msgspec.structs import replace

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.remote.blind import UNSEEN_VALUE, Blind, built_in_guards
from interlock.gate.rules.policies import policy_for
from interlock.model.action import Action
from interlock.model.effect import UNKNOWN_TEXT, Effect
from interlock.model.scope import Scope
from interlock.policy import covering

PATTERNS = [
    ".",
    "*",
    "./*",
    "=./*",
    "./a",
    "./a/",
    "./a/*",
    "./a/**",
    "b",
    "./a/b",
    "./*/b",
    "./?",
    "*.pem",
    "=./a",
]
HOSTS = ["*", "*.a.test", "x.a.test", "*.test", "x*", "*.y.a.test", "b.test"]


def load(folder, text):
    folder.policy(text)
    place = Place.of(str(folder.path), folder.env)
    return policy_for(Home.of(place), place)


def action(folder, **args):
    return Action(
        agent="bot", workspace=str(folder.path), cwd=str(folder.path), tool="s/p", skill="0", args=args
    )


def lists(patterns):
    return [[one, *more] for one in patterns for more in ([], *([f"!{other}"] for other in patterns[3::2]))]


def rules(verdict, matcher, patterns):
    """One agent for each list of patterns, so that one policy serves them all."""
    return "".join(
        f'[[rule]]\nid = "r{n}"\nverdict = "{verdict}"\nagent = "{n}"\n{matcher} = {listed}\n'
        for n, listed in enumerate(lists(patterns))
    )


def pairs(folder, matcher):
    """An effect as it is, and as the gateway hears of it."""
    if matcher == "host":
        real = ["x.a.test", "z.a.test", "z.y.a.test"]
        return [
            (Effect("net.connect", host=each), Effect("net.connect", host=UNKNOWN_TEXT + end))
            for each in real
            for end in ("", ".a.test")
        ]
    return [
        (
            Effect("file.create", f"{folder.path}{known}/{rest}"),
            Effect("file.create", f"{folder.path}{known}/{UNKNOWN_TEXT}1"),
        )
        for known in ("", "/a", "/c")
        for rest in ("a", "b", "long.pem", "a/b", "c/c/c")
    ]


@pytest.mark.parametrize(("matcher", "patterns"), [("path", PATTERNS), ("host", HOSTS)])
@pytest.mark.parametrize("verdict", ["allow", "deny", "task"])
def test_what_is_allowed_unseen_would_be_allowed_seen(folder, verdict, matcher, patterns):
    base = 'extends = "none"\n' + '[[rule]]\nid = "all"\nverdict = "allow"\neffect = "*"\n' * (
        verdict == "deny"
    )
    policy = load(folder, base + rules(verdict, matcher, patterns) * (verdict != "task"))
    blind, verdicts = Blind(policy, ()), set()
    for n, listed in enumerate(lists(patterns)):
        call = replace(action(folder), agent=str(n))
        covers = [covering(Scope(**{f"{matcher}s": tuple(listed)}), str(folder.path))] * (verdict == "task")
        for real, unseen in pairs(folder, matcher):
            verdicts.add(told := blind.decide(call, [unseen], covers=covers).verdict)
            if told == "allow" or (told == verdict == "deny"):
                assert policy.decide(call, [real], covers=covers).verdict == told, (listed, real, unseen)
    assert verdicts >= {"allow", "deny"}


def test_a_built_in_rule_is_in_doubt_only_if_the_client_lacks_it(folder):
    policy = load(folder, "")
    effects = [Effect("file.modify", f"{folder.path}/{UNKNOWN_TEXT}1", frozenset({"observed"}))]
    assert Blind(policy, ()).decide(action(folder), effects).verdict == "allow"
    assert "env-files" in Blind(policy, built_in_guards(policy)).decide(action(folder), effects).rules
    lifted = load(folder, '[[rule]]\nid = "a"\nverdict = "allow"\npath = ".env"\noverrides = ["env-files"]')
    assert "env-files" not in built_in_guards(lifted)


def test_a_rule_that_allows_some_values_allows_no_unseen_one(folder):
    policy = load(
        folder, 'extends = "none"\n[[rule]]\nid = "a"\nverdict = "allow"\nargs = { N = { max = 5 } }'
    )
    effects = [Effect("skill.run", tool="s/p")]
    assert policy.decide(action(folder, N=1), effects).verdict == "allow"
    assert Blind(policy, ()).decide(action(folder, N=UNSEEN_VALUE), effects).verdict == "deny"
