"""Opens the dashboard of a real gateway in Chromium, and watches for what no page may do."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from gateway_lab import Gateway
from harness import Project, make_removable

CHROMIUM = shutil.which("chromium")
AXE = Path(os.environ.get("INTERLOCK_TEST_BROWSER", "unset"), "node_modules/axe-core/axe.min.js")
OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (e) => console.error('CSP violation: ' + e.violatedDirective))"


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE.split())


@contextmanager
def serving(tmp_path_factory, policy=""):
    project = Project(tmp_path_factory.mktemp("dashboard"))
    if policy:
        project.policy(policy)
    with Gateway(project) as gateway:
        yield gateway
    make_removable(project.root)


def open_page(
    browser,
    gateway,
    at="",
    name=None,
    role="approver",
    scheme="light",
    width=1280,
    height=800,
    signed_in=True,
):
    """`page.faults` collects errors and foreign requests. `name` None is the operator."""
    context = browser.new_context(
        viewport={"width": width, "height": height}, color_scheme=scheme, locale="en-US"
    )
    context.set_default_timeout(30_000)
    context.add_init_script(REPORT_VIOLATIONS)
    page = context.new_page()
    page.faults, page.tolerated = [], []
    origin = gateway.origin
    page.on("console", lambda line: line.type == "error" and page.faults.append(line.text))
    page.on("pageerror", lambda error: page.faults.append(f"uncaught: {error.stack}"))
    page.on(
        "request", lambda request: request.url.startswith(f"{origin}/") or page.faults.append(request.url)
    )
    if signed_in:
        page.goto(gateway.link(name, role))
        page.wait_for_selector(".pulse.good", state="attached")
    if at:
        page.goto(f"{origin}/{at}")
    return page


def add_authenticator(page):
    device = page.context.new_cdp_session(page)
    device.send("WebAuthn.enable")
    options = {"protocol": "ctap2", "transport": "internal"}
    options |= dict.fromkeys(["hasResidentKey", "hasUserVerification", "isUserVerified"], True)
    device.send("WebAuthn.addVirtualAuthenticator", {"options": options})


def accessible(page):
    """Fails on a serious finding of axe-core, in the light or the dark scheme."""
    if not AXE.exists():
        pytest.skip("needs axe-core in $INTERLOCK_TEST_BROWSER/node_modules, as `make test` installs it")
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text() + ";0")
    # Only colours differ between the schemes.
    for scheme, options in ("dark", {"runOnly": ["color-contrast", "link-in-text-block"]}), ("light", {}):
        page.emulate_media(color_scheme=scheme)
        found = page.evaluate(
            "async (options) => (await axe.run({...options, preload: false, resultTypes: ['violations']})).violations",
            options,
        )
        serious = [
            (scheme, each["id"], node["html"], node["failureSummary"])
            for each in found
            for node in each["nodes"]
            if each["impact"] in ("serious", "critical")
        ]
        assert not serious
