"""The page of earned autonomy, and a panel's votes in the inbox, against a real gateway."""

import panel_lab
import pytest
from autonomy_lab import Lab
from browser_lab import accessible, serving
from model_lab import ModelServer
from playwright.sync_api import expect

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with serving(tmp_path_factory) as gateway:
        yield gateway


@pytest.fixture
def lab(gateway, request):
    return Lab(gateway.project, agent=request.node.name[5:25])


def region(page, name):
    return page.get_by_role("region", name=name)


def entry(page, name, lab):
    return region(page, name).locator(".entries > li", has_text=lab.agent)


def confirm(page, name):
    page.get_by_role("dialog").get_by_role("button", name=name).click()


def test_promote_and_revoke_change_the_next_decision(gateway, lab, visit):
    lab.earn(to=MARKUP)
    lab.rejected(to="production")
    page = visit(gateway, "#/autonomy")
    offer = entry(page, "Could be promoted", lab)
    expect(offer).to_contain_text("It would have saved 5 of 6 questions.")
    expect(offer).to_contain_text(MARKUP)
    offer.get_by_role("button", name="Promote").click()
    confirm(page, "Promote")
    certificate = entry(page, "Certificates in force", lab)
    expect(certificate).to_contain_text(MARKUP)
    expect(offer).to_have_count(0)
    assert lab.propose(to=MARKUP).verdict == "allow"
    certificate.get_by_role("button", name="Revoke").click()
    confirm(page, "Revoke")
    expect(certificate).to_have_count(0)
    assert lab.propose(to=MARKUP).verdict == "ask"


def test_a_scope_that_has_grown_since_it_was_shown_is_not_promoted(gateway, lab, visit):
    lab.earn()
    page = visit(gateway, "#/autonomy")
    page.tolerated.append("409")
    entry(page, "Could be promoted", lab).get_by_role("button", name="Promote").click()
    lab.earn(3, to="production")
    confirm(page, "Promote")
    expect(page.get_by_role("dialog")).to_contain_text("has changed since it was shown")
    assert lab.propose().verdict == "ask"


def test_only_an_admin_promotes_and_an_auditor_only_looks(gateway, lab, visit):
    lab.earn()
    sources = gateway.client("ada", "auditor").get("/v1/autonomy/suggestions").json()["sources"]
    body = next(
        {key: each[key] for key in ("agent", "rule", "digest")}
        for each in sources
        if each["agent"] == lab.agent
    )
    path = "/v1/autonomy/certificates"
    for name, role in (lab.agent, "agent"), ("ada", "auditor"), ("pat", "approver"):
        assert gateway.client(name, role).post(path, json=body).status_code == 403
    id = gateway.client("root", "admin").post(path, json=body).json()["id"]
    assert gateway.client("ada", "auditor").post(f"{path}/{id}/revoke").status_code == 403
    page = visit(gateway, "#/autonomy", name="ada", role="auditor")
    expect(entry(page, "Certificates in force", lab)).to_be_visible()
    expect(region(page, "Where the questions come from")).to_contain_text("Promoted")
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    accessible(page)


def test_a_panels_votes_are_text_and_its_members_have_a_record(gateway, visit):
    with ModelServer() as server:
        lab = panel_lab.Lab(gateway.project, server)
        server.play([panel_lab.NO | {"reason": MARKUP}])
        asked = lab.deploy()
    page = visit(gateway, f"#/inbox/{asked.id}")
    expect(page.locator(".opinions")).to_contain_text(f"says no: {MARKUP}")
    lab.reject(asked.id)
    page.get_by_role("link", name="Autonomy").click()
    expect(region(page, "Panel members").locator("tbody tr").first.locator("td").nth(1)).to_have_text("1")


def test_a_link_that_is_being_followed_is_not_overwritten(gateway, lab, visit):
    _, _, third = (lab.propose(to=each).id for each in "abc")
    page = visit(gateway, "#/inbox")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    # In one task, so that the page moves on before it has heard of the new address.
    script = """(id) => {
        location.hash = `#/inbox/${id}`;
        document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "j", bubbles: true}));
        return location.hash;
    }"""
    assert page.evaluate(script, third) == f"#/inbox/{third}"
    expect(page.get_by_role("region", name="Item")).to_contain_text(third[:12])
