import pytest
from policy.support import HOME, WORKSPACE, decide, file, outcome, policy_of, run

from interlock.model.effect import Effect

DEFAULT = policy_of()


def git(verb, *traits):
    return Effect(f"git.{verb}", f"{WORKSPACE}/.git", frozenset(traits))


def test_every_rule_has_a_reason_and_examples_that_pass():
    results = DEFAULT.test()
    assert [result for result in results if not result.passed] == []
    for rule in DEFAULT.rules:
        assert rule.reason
        assert {result.should_match for result in results if result.rule == rule.id} == {True, False}


def test_strict_is_default_without_its_allows_and_none_is_empty():
    # What these ask about, `strict` denies as unmatched.
    unmatched = ("outside-workspace", "outside-new-files", "startup-files", "unknown-effects")
    guards = [rule.id for rule in DEFAULT.rules if rule.verdict != "allow" and rule.id not in unmatched]
    assert [rule.id for rule in policy_of('extends = "strict"').rules] == guards
    assert policy_of('extends = "none"').rules == ()


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (file("delete", HOME, "vital", "outside", "folder", "confined"), "deny vital-folders"),
        (file("modify", "src/a.py", "lost", "observed"), "ask uncommitted-work"),
        (git("remove_history"), "ask removed-history"),
        (git("set_program", "scratch"), "ask git-programs"),
        (file("create", "interlock.toml"), "ask project-policy"),
        (file("modify", "api/.env.local", "named"), "ask env-files"),
        (file("create", ".claude"), "ask agent-settings"),
        (file("create", "pkg/.mcp.json"), "ask agent-settings"),
        (file("create", ".github/hooks/a.json"), "ask agent-settings"),
        (file("modify", ".claude/hooks/check.sh"), "ask agent-settings"),
        (file("modify", ".codex/config.toml"), "ask agent-settings"),
        (file("modify", ".cursor/hooks.json"), "ask agent-settings"),
        (file("modify", f"{HOME}/.gemini/settings.json", "outside"), "ask agent-settings outside-workspace"),
        (file("create", f"{HOME}/x", "outside"), "ask outside-new-files"),
        (Effect("net.connect", host="example.com", traits=frozenset({"observed"})), "ask unmatched"),
        (Effect("unknown"), "ask unknown-effects"),
    ],
)
def test_what_default_stops(effect, expected):
    assert outcome(DEFAULT, run("sh x"), effect) == expected


@pytest.mark.parametrize(
    "effect",
    [
        *(file("delete", "a", "lost", trait) for trait in ("named", "scratch", "rebuildable")),
        *(git("remove_history", trait) for trait in ("scratch", "rebuildable")),
        *(file("delete", ".env", trait) for trait in ("folder", "rebuildable", "checkout", "scratch")),
        *(
            file("modify", path)
            for path in (".env.sample", ".env.local.template", ".env/pyvenv.cfg", ".envrc")
        ),
        *(
            file("create", path)
            for path in (".env", "CLAUDE.md", ".claude/rules/a.md", ".github/workflows/a.yml")
        ),
        git("update"),
        git("set_program", "rebuildable"),
        file("modify", WORKSPACE, "folder"),
        file("create", ".claude", "folder"),
        file("create", "node_modules/x/.claude/settings.json", "rebuildable"),
        file("modify", f"{HOME}/.claude/settings.json", "outside", "confined"),
        file("read", "/etc/hosts", "outside"),
    ],
)
def test_what_default_allows(effect):
    assert decide(DEFAULT, effect).verdict == "allow"


@pytest.mark.parametrize("trait", ["folder", "rebuildable", "moved", "checkout", "scratch"])
def test_mass_deletion_counts_only_what_is_gone_for_good(trait):
    counted = [file("delete", f"d{n}/f", *(["named"] * (n % 2))) for n in range(26)]
    harmless = [file("delete", f"x/{n}", trait) for n in range(100)]
    assert decide(DEFAULT, *counted[:25], *harmless).verdict == "allow"
    assert outcome(DEFAULT, *counted, *harmless) == "ask mass-deletion"
