"""Each fault strikes while work that it can hurt is under way, is put right again, and says whether it has bitten."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from fleet_lab import until
from soak import processes
from soak.disks import full
from soak.work import KINDS, PATIENCE, Deed

from interlock.store import close_all

_LANDINGS = ("run", "approve", "undo", "skill", "priced", "background", "run --url")
_AT_GATEWAY = ("http", "a2a", "python with url", "run --url", "run --on")
KILLS = {
    "daemon": _LANDINGS,
    "command": ("run without daemon", "run", "priced"),
    "gateway": ("run --url", "a2a", "http", "run --on"),
    "node": ("run --on",),
    "node's worker": ("run --on",),
}
FULL_DISKS = {
    "home": (*_LANDINGS, "run without daemon", "hook", "python", "python async", "mcp"),
    "workspace": _LANDINGS,
    "gateway": _AT_GATEWAY,
    "node": ("run --on",),
}
_USES_UP_LOG = {"home": "python", "gateway": "http"}
MINUTE, HOUR, DAY = 60, 3600, 86_400
JUMPS = (2 * MINUTE, 20 * MINUTE, 14 * HOUR, 3 * DAY, 20 * DAY)
"""Past 30 days, the undo store is emptied and a node has lapsed, as if that time had passed."""


def kill(world, chance, target, *, surely):
    """While the work calls the witness, which is sure to hurt. Or else soon after, or as a journal appears."""
    deed = Deed(world, KILLS[target][0] if surely else chance.choice(KILLS[target]))
    moment = "running" if surely else chance.choice(("running", "soon", "landing", "landing"))
    delay, pause = chance.uniform(0, 0.1), chance.uniform(0, 0.5)
    journals = (world.node if deed.kind == "run --on" else world.desk).state / "journals"
    called, struck = threading.Event(), threading.Event()
    world.witness.ambushes[deed.tag] = lambda: (called.set(), moment == "running" and struck.wait(60))
    with ThreadPoolExecutor() as pool:
        doing = pool.submit(deed.do)
        while not (deed.is_over or called.wait(0.01)):
            pass
        time.sleep(delay * (moment == "soon"))
        while moment == "landing" and not (deed.is_over or (journals.is_dir() and os.listdir(journals))):
            time.sleep(0.0002)
        restart = _strike(world, target, deed)
        struck.set()
        if surely and target == "gateway":  # A client outwaits one that is back soon.
            until(lambda: deed.troubles or deed.is_over, PATIENCE)
        time.sleep(pause)
        restart()
        doing.result()
    return bool(deed.troubles)


def _strike(world, target, deed):
    """Returns what starts it again, where that is the operator's job."""
    if target == "gateway":
        world.fleet.stop_gateway(signal.SIGKILL)
        return lambda: (world.fleet.start_gateway(), close_all())
    if target == "node":
        world.member.stop(signal.SIGKILL)
        return lambda: world.member.start(wait=False)
    if target != "command":
        processes.kill(world.long_lived()[target])
    elif deed.process:
        deed.process.kill()
    return lambda: None


def fill(world, chance, disk, *, surely):
    """A few spare pages move the failure to a later write."""
    kinds = FULL_DISKS[disk]
    with full(world.root / "disks" / disk, 0 if surely else chance.choice((0, 1, 2, 4, 8, 16, 32)) << 12):
        # SQLite writes over its log, so it may go on for a while with no room at all.
        if (call := _USES_UP_LOG.get(disk)) and (surely or chance.random() < 0.5):
            any(Deed(world, call).do().troubles for _ in range(3000))
        deeds = [
            Deed(world, kind).do()
            for kind in chance.sample(kinds, len(kinds) if surely else len(kinds) // 2 + 1)
        ]
        if disk == "home" and not surely and chance.random() < 0.5:
            kill(world, chance, "daemon", surely=False)
    return any(deed.troubles for deed in deeds)


def jump(world, chance, direction, *, surely):
    """Clocks jump while a command runs, and come back after more work. Only the ledgers can show that it bit."""
    machines = world.machines if surely else chance.sample(world.machines, chance.randint(1, 3))
    seconds = chance.choice(JUMPS[1:] if surely else JUMPS) * (1 if direction == "forward" else -1)

    def set_clocks(offset):
        for machine in machines:
            machine.clock[0] = offset

    print(f"  {seconds:+} s on {[machine.name for machine in machines]}")
    world.put_daemon_on_the_clock()
    first = Deed(world, chance.choice(("run", "priced", "approve", "run --url", "run --on")))
    world.witness.ambushes[first.tag] = lambda: set_clocks(seconds)
    with ExitStack() as stack:
        stack.callback(set_clocks, 0)
        first.do()
        set_clocks(seconds)
        for kind in ("python", "http", "run --on", *chance.sample(list(KINDS), 3)):
            Deed(world, kind).do()
        if not surely:
            kill(world, chance, chance.choice(("gateway", "node")), surely=False)
    return True


FAULTS = {
    **{f"kill {target}": (kill, target) for target in KILLS},
    **{f"full {disk}": (fill, disk) for disk in FULL_DISKS},
    **{f"clock {direction}": (jump, direction) for direction in ("forward", "back")},
}
