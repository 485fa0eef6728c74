"""One piece of work through each interface, with notes of what its user was told."""

import itertools
import json
import subprocess
import time

import a2a_lab
import httpx2
import mcp_lab
from fleet_lab import until
from hooks.calls import payload
from soak.world import URL, calling, script

_numbers = itertools.count(1)
_PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
PATIENCE = 180


class Deed:
    def __init__(self, world, kind):
        self.world, self.kind, self.tag = world, kind, f"job{next(_numbers):06}"
        self.told = []
        """Each acknowledgement: the machine whose ledger must bear it out, an id, and a verdict or an outcome."""
        self.ledgers = [world.desk]
        """The machines that must have recorded the intent before it has an effect."""
        self.site, self.folder = None, "new"
        """Where its files land, if it has any."""
        self.has_landed = None
        """The last word that its user has had on that. None if they were told that nobody knows."""
        self.troubles, self.said = [], []
        self.process, self.is_over = None, False
        world.deeds.append(self)

    def __repr__(self):
        told = [(machine.name, id and id[:12], what) for machine, id, what in self.told]
        return f"{self.kind} {self.tag} (told {told}, troubles {self.troubles})"

    def do(self):
        try:
            KINDS[self.kind](self)
        finally:
            self.is_over = True
        return self

    def command(self, *words, expect=0, input="", cold=False, machine=None):
        """True if it ends as expected."""
        machine = machine or self.world.desk
        env = machine.env | ({"INTERLOCK_NO_DAEMON": "1"} if cold else {})
        self.process = process = subprocess.Popen(
            ["interlock", *map(str, words)], cwd=machine.path, env=env, text=True, **_PIPES
        )
        self.out, err = process.communicate(input, timeout=PATIENCE)
        self.said.append(err)
        if process.returncode != expect:
            self.troubles.append("killed" if process.returncode == -9 else err.strip())
        return process.returncode == expect

    def lay_out(self, site):
        self.site = site
        for folder in ("edited", "gone"):
            (site / folder / self.tag).touch()  # which works on a full disk too

    def run(self, *words, ledger=None, **options):
        """Returns the report. It is empty if the command has left none."""
        path = self.world.desk.root / f"{self.tag}.json"
        self.command(*words[:-2], "--report", path, *words[-2:], **options)
        report = json.loads((path.exists() and path.read_text()) or "{}")
        path.unlink(missing_ok=True)
        outcome = report.get("outcome")
        if outcome in ("committed", "held"):
            self.told.append((ledger or self.world.desk, report["id"], outcome))
        if outcome not in (None, "unknown"):
            self.has_landed = outcome == "committed"
        return report

    def answer(self, verb, id, lands, machine=None):
        self.has_landed = None
        if self.command(verb, id, machine=machine):
            self.has_landed = lands

    def post(self, path, body, **headers):
        """The same request, until the gateway answers it."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                answer = self.world.http.post(path, json=body, headers=headers)
                break
            except httpx2.TransportError as error:
                assert time.monotonic() < deadline
                self.troubles.append(repr(error))
                time.sleep(0.2)
        assert answer.status_code != 500, answer.text
        if answer.status_code != 200:
            self.troubles.append(answer.json()["error"])
        return answer.json()


def run(deed, **options):
    deed.lay_out(deed.world.desk)
    return deed.run("run", "-c", script(deed.tag, deed.folder), **options)


def held(deed, verb):
    deed.folder = "guarded"
    if (report := run(deed, expect=75)).get("outcome") == "held":
        deed.answer(verb, report["id"], lands=verb == "approve")


def undo(deed):
    if (report := run(deed)).get("outcome") == "committed" and not deed.troubles:
        deed.answer("undo", report["id"], lands=False)


def background(deed):
    world, tag, began_in_calm = deed.world, deed.tag, deed.world.is_calm
    report = deed.run(
        "run", "-c", f"(sleep 0.2; {calling(tag)}; echo {tag} >> new/{tag}; sleep 600) &> /dev/null &"
    )
    if report.get("outcome") == "committed":
        file, soon = world.desk / "new" / tag, time.monotonic() + 3
        until(lambda: (file.exists() and file.read_text()) or (not began_in_calm and time.monotonic() > soon))
        deed.command("stop", report["id"])


def skill(deed, pathway):
    deed.lay_out(deed.world.desk)
    deed.run("skill", "run", f"job/{pathway}", "--set", f"JOB={deed.tag}")


def hook(deed):
    def tell(after):
        request = payload(
            "claude-code", deed.world.desk.path, "Bash", {"command": f"echo {deed.tag}"}, after=after
        )
        return deed.command("hook", "claude-code", input=json.dumps(request | {"tool_use_id": deed.tag}))

    if tell(after=False):
        if "permissionDecision" in deed.out:
            deed.troubles.append(deed.out)
        else:
            deed.world.witness.see(deed.tag)
            tell(after=True)


def python(deed, tool):
    world = deed.world
    deed.ledgers = [world.gateway if tool == "remote" else world.desk]
    with world.program_turn:
        print(tool, deed.tag, file=world.program.stdin, flush=True)
        answer = json.loads(world.program.stdout.readline())
    if "id" in answer:
        deed.told.append((deed.ledgers[0], answer["id"], "allow"))
    else:
        deed.troubles.append(answer["refusal"])


def mcp(deed):
    with deed.world.relay_turn:
        reply = deed.world.relay.ask(mcp_lab.call("ship", {"tag": deed.tag}))
    if "result" in reply and mcp_lab.text(reply) == "ran ship":
        deed.told.append((deed.world.desk, None, "allow"))
    else:
        deed.troubles.append(json.dumps(reply))


def http(deed):
    world = deed.world
    deed.ledgers = [world.gateway]
    proposal = {"tool": "ship", "args": {"tag": deed.tag}}
    answer = deed.post("/v1/actions", proposal, **{"Idempotency-Key": deed.tag})
    if answer.get("verdict") == "allow":
        deed.told.append((world.gateway, answer["id"], "allow"))
        world.witness.see(deed.tag)
        if "error" not in deed.post(f"/v1/actions/{answer['id']}/outcome", {"ok": True}):
            deed.told.append((world.gateway, answer["id"], "committed"))
    elif "verdict" in answer:
        deed.troubles.append(json.dumps(answer))


def a2a(deed):
    deed.ledgers = [deed.world.gateway]
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": a2a_lab.says(deed.tag)}
    reply = deed.post("/a2a/desk", call)
    if "result" in reply and a2a_lab.state(reply["result"]["task"]) == "COMPLETED":
        deed.told.append((deed.world.gateway, None, "allow"))
    else:
        deed.troubles.append(json.dumps(reply))


def through_gateway(deed):
    world = deed.world
    deed.ledgers = [world.desk, world.gateway]
    deed.lay_out(world.desk)
    words = "run", "--url", URL, "--token-file", world.token_file, "-c", script(deed.tag)
    if deed.run(*words).get("rules") == ["no-decision"] and deed.told:
        # Held for want of a gateway. The next try is to land that stage, and not to run the command again.
        until(world.gateway_answers, PATIENCE)
        deed.run(*words)


def on_node(deed):
    world = deed.world
    deed.ledgers = [world.gateway, world.node]
    deed.lay_out(world.node)
    where = "--url", URL, "--token-file", world.token_file, "--on", "web", "--patience", 8
    deed.run("run", *where, "-c", script(deed.tag), ledger=world.gateway)


KINDS = {
    "run": run,
    "run without daemon": lambda deed: run(deed, cold=True),
    "approve": lambda deed: held(deed, "approve"),
    "reject": lambda deed: held(deed, "reject"),
    "undo": undo,
    "background": background,
    "skill": lambda deed: skill(deed, "free"),
    "priced": lambda deed: skill(deed, "priced"),
    "hook": hook,
    "python": lambda deed: python(deed, "sync"),
    "python async": lambda deed: python(deed, "async"),
    "mcp": mcp,
    "python with url": lambda deed: python(deed, "remote"),
    "http": http,
    "a2a": a2a,
    "run --url": through_gateway,
    "run --on": on_node,
}
CALLS = ("python", "python async", "mcp", "python with url", "http", "a2a")
"""These start no process, so they are cheap."""
