"""The keys for what can stand in for a person: certificates and panels."""

import pytest
from policy.support import policy_of, rule

from interlock.model.errors import PolicyError

MODEL = '[model.local]\nprovider = "openai"\nurl = "http://127.0.0.1:8080/v1"\nmodel = "small"\n'
PANEL = MODEL + '[panel.review]\nmodel = "local"\n'


def deploys(**keys):
    return rule("deploys", "ask", **{"command": "make deploy"} | keys)


def test_a_panel_of_one_model_has_the_built_in_angles_and_is_unanimous():
    policy = policy_of(PANEL + '[ask]\nmodel = "local"\n' + deploys(panel="review", panel_decides=True))
    panel = policy.panels[policy.rule("deploys").panel]
    assert [member.name for member in panel.members] == ["safety", "security", "intent"]
    assert (panel.quorum, policy.settings.ask.model) == (3, "local")
    assert policy.models["local"].url == "http://127.0.0.1:8080/v1"


def test_members_have_angles_of_their_own():
    members = 'members = ["intent", { name = "cost", angle = "Is it cheap?" }]\nquorum = 1\n'
    panel = policy_of(PANEL + members).panels["review"]
    assert (panel.members[1].angle, panel.members[1].model, panel.quorum) == ("Is it cheap?", "local", 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[autonomy]\naprovals = 3", "line 2: unknown key 'aprovals'; did you mean 'approvals'"),
        ("[autonomy]\napprovals = 0", "line 2: 'approvals' is 0"),
        ("[autonomy]\ndays = 99999", "line 2: 'days' is 99999"),
        ('[model]\nprovider = "openai"', "line 1: a model needs a name"),
        (MODEL.replace("openai", "OpenAl"), "line 2: unknown provider 'OpenAl'; did you mean 'openai'"),
        (MODEL.replace("127.0.0.1", "models.example"), "line 3: a model cannot be asked at this URL"),
        (MODEL + f'secret = "sk-{"a" * 40}"', "line 5: 'secret' takes the name of a secret, not its value\n"),
        ('[model.a]\nprovider = "anthropic"\nmodel = "m"', "line 1: model 'a' needs a key"),
        (MODEL + '[panel.p]\nmodel = "locl"', "line 6: unknown model 'locl'; did you mean 'local'"),
        (MODEL + "[panel.p]\nquorum = 1", "member 'safety' of panel 'p' has no model"),
        (PANEL + "quorum = 4", "line 7: a quorum of 4 cannot be met by 3"),
        (PANEL + 'members = ["safty"]', "line 7: unknown built-in angle 'safty'; did you mean 'safety'"),
        (PANEL + 'members = ["safety", "safety"]', "line 7: two members have the name"),
        (PANEL + '[ask]\npanel = "reviw"', "line 8: unknown panel 'reviw'; did you mean 'review'"),
        (deploys(panel="review"), "line 5: unknown panel 'review'"),
        (deploys(panel_decides=True), "'panel_decides' needs 'panel'"),
        (PANEL + deploys(panel="review", panel_decides=True, passkey=True), "'passkey' cannot have"),
        (deploys(promotable=True, locked=True), "'locked' cannot have 'promotable'"),
        (PANEL + rule("r", "deny", command="a", panel="review"), "only an ask rule can have 'panel'"),
    ],
)
def test_mistakes_are_named_with_their_line(text, message):
    with pytest.raises(PolicyError, match=message):
        policy_of(text)


def test_only_a_trusted_project_names_a_stand_in():
    project = PANEL + "[autonomy]\nautomatic = true\n"
    project += deploys(panel="review", panel_decides=True, promotable=True)
    project += rule("never", "ask", command="a", promotable=False)
    policy = policy_of(None, project)
    found = policy.rule("deploys")
    assert (found.panel, found.panel_decides, found.promotable) == (None, False, None)
    assert not (policy.models or policy.panels or policy.settings.autonomy.automatic)
    assert policy.rule("never").promotable is False
    assert len(policy.ignored) == 5
    trusted = policy_of(None, project, trusted=True)
    assert trusted.rule("deploys").panel_decides
    assert trusted.settings.autonomy.automatic
    assert trusted.rule("deploys").hash != found.hash


def test_a_project_cannot_replace_the_users_model():
    policy = policy_of(MODEL, MODEL.replace("8080", "9"), trusted=True)
    assert "8080" in policy.models["local"].url


def test_the_hash_follows_meaning_and_not_wording():
    def hashed(before="", **keys):
        return policy_of(before + deploys(**keys)).rule("deploys").hash

    same = {
        hashed(),
        hashed(reason="Why.", match="make deploy", attack="T1485", locked=False),
        hashed(rule("other", "deny", command="x"), command=["make deploy"]),
    }
    assert len(same) == 1
    assert hashed(agent=["a", "b"]) == hashed(agent=["b", "a"])
    changes = [
        *({}, {"command": "make"}, {"agent": "a"}, {"approvers": "ann"}, {"more_than": 2}, {"locked": True}),
        *({"promotable": True}, {"promotable": False}, {"args": {"n": 0}}, {"args": {"n": False}}),
    ]
    assert len({hashed(**keys) for keys in changes}) == len(changes)
