"""`interlock ui`."""

import os
import sys
import time

import click

from interlock.cli.home import open_home
from interlock.cli.terminal import say
from interlock.gate.home import Home
from interlock.gate.identity import gateways, sessions
from interlock.gate.identity.gateways import Listing
from interlock.model.errors import InterlockError
from interlock.store.files import private

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_PATIENCE_SECONDS = 5
_LOG = "dashboard.log"


def _is_running(gateway: Listing) -> bool:
    """Whatever has the port now is told nothing but a random challenge."""
    import hmac
    import http.client
    import ssl

    host, challenge = _WILDCARDS.get(gateway.host, gateway.host), os.urandom(16).hex()
    connection = http.client.HTTPConnection(host, gateway.port, _PATIENCE_SECONDS)
    if gateway.tls:
        # The certificate is for another name. The proof is what identifies the gateway here.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(
            host, gateway.port, timeout=_PATIENCE_SECONDS, context=context
        )
    try:
        connection.request("GET", "/health", headers={gateways.CHALLENGE: challenge})
        with connection.getresponse() as response:
            given = response.getheader(gateways.PROOF, "")
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
    return hmac.compare_digest(given.encode(), gateway.proof(challenge.encode(), host, gateway.port).encode())


def _start(home: Home, port: int) -> Listing:
    import subprocess

    environment = {**os.environ, "INTERLOCK_HOME": home.path}
    environment.pop("INTERLOCK_WORKSPACE", None)
    with open(f"{home.path}/{_LOG}", "w+", errors="replace", opener=private) as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "interlock", "serve", "--on-demand", "--port", str(port)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
        assert process.stdout is not None
        with process.stdout:
            if process.stdout.readline():
                return next(each for each in gateways.listed(home) if each.on_demand)
        process.wait()
        log.seek(0)
        cause, _, hint = log.read().removeprefix("interlock: error: ").partition("\n")
        raise InterlockError(
            f"the dashboard did not start: {cause}", hint=hint.strip() or "Try `interlock serve`."
        )


def dashboard(home: Home, port: int | None = None) -> str:
    """The origin of a running gateway of this home. If there is none, this starts one."""
    with home.locked("dashboard"):
        known = gateways.listed(home)
        if running := next(
            (each for each in known if port in (None, 0, each.port) and _is_running(each)), None
        ):
            return running.origin
        # A passkey belongs to its origin, so the port stays the same from run to run.
        local = (each for each in known if each.lasting and each.origin == gateways.local_origin(each.port))
        usual = next((each.port for each in local), None)
        wanted = usual if port is None else port
        started = _start(home, gateways.DEFAULT_PORT if wanted is None else wanted)
    if wanted and started.port != wanted:
        say(f"another program has port {wanted}. Passkeys that were enrolled there work only there.")
    return started.origin


def _stop(home: Home) -> bool:
    running = [each for each in gateways.listed(home) if each.on_demand and _is_running(each)]
    for each in running:
        gateways.dismiss(home, each)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while any(map(_is_running, running)):
        if time.monotonic() > deadline:
            raise InterlockError("the dashboard has not stopped", hint=f"{home.path}/{_LOG} may say why.")
        time.sleep(0.05)
    return bool(running)


def _open(home: Home, link: str) -> None:
    """Every user can read a browser's arguments, so it is given a private file that leads to the link."""
    import html
    import webbrowser
    from pathlib import Path

    path, target = f"{home.path}/open.html", html.escape(link)
    with open(path, "w", opener=private) as page:
        page.write(
            f'<!doctype html><meta http-equiv="refresh" content="0;url={target}">'
            f'<title>Interlock</title><a href="{target}">Open Interlock</a>\n'
        )
    webbrowser.open(Path(path).as_uri())


def show(home: Home, link: str, print_only: bool) -> None:
    """The link is printed in any case, since a confined browser may be unable to read Interlock's home."""
    # Without a display it would be a text browser, which runs no scripts.
    opens = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if not print_only:
        say("if your browser does not open it, use this link:" if opens else "open this link in a browser:")
    click.echo(link)  # first, since a browser that $BROWSER names is waited for
    if opens and not print_only:
        _open(home, link)


@click.command()
@click.option("--print", "print_only", is_flag=True, help="Only print the link.")
@click.option(
    "--for", "name", metavar="NAME", help="Print a link for a registered approver, auditor or admin."
)
@click.option("--port", type=click.IntRange(0, 65535), help="[default: the same as last time, at first 8642]")
@click.option("--sign-out", is_flag=True, help="End every session and link, or with --for that person's.")
@click.option("--stop", is_flag=True, help="Stop the gateway that this command has started.")
def ui(print_only: bool, name: str | None, port: int | None, sign_out: bool, stop: bool) -> None:
    """Open the dashboard in your browser.

    The link signs in once, within five minutes. If no gateway is running, one starts in the background,
    and stops when nobody has been signed in for ten minutes.
    """
    home, _ = open_home()
    if sign_out:
        sessions.sign_out_everywhere(home, name)
        click.echo(f"Signed {name or 'everyone'} out.")
    if stop:
        click.echo("Stopped the dashboard." if _stop(home) else "No gateway from `interlock ui` is running.")
    if not (sign_out or stop):
        sessions.person(home, name)  # before a gateway is started in vain
        show(home, sessions.make_link(home, dashboard(home, port), name), print_only or name is not None)
