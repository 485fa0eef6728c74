"""The soak: work in calm, work under faults, recovery, steady work, and the audit. Its folder is the current one."""

import os
import random
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median_low

from fleet_lab import until
from soak import audit, processes
from soak.faults import FAULTS
from soak.work import CALLS, KINDS, PATIENCE, Deed
from soak.world import World

_LEAST_ROUNDS, _CALLS_A_ROUND = 9, 25
_MOST_GROWTH_KIB = 3 << 10
_MOST_MORE_DESCRIPTORS = 4
"""A database takes two more at its first checkpoint, and a gateway has two databases."""


def succeed(world, kinds):
    for kind in kinds:
        deed = Deed(world, kind).do()
        assert not deed.troubles, f"with no fault about: {deed}"


def recover(world, kinds):
    """Nobody repairs anything. A node may take a while to dial again."""
    for kind in kinds:
        until(
            lambda: not Deed(world, kind).do().troubles or time.sleep(0.5),  # noqa: B023
            PATIENCE // 2,
            lambda: f"it does not recover: {world.deeds[-1]}",
        )


def bystander(world, chance):
    while not world.is_calm:
        Deed(world, chance.choice(list(KINDS))).do()
        time.sleep(chance.uniform(0, 0.4))


def storm(world, seed, seconds):
    """Each fault until it has bitten, then any until the time is up. Returns how often each struck, and bit."""
    chance, end = random.Random(seed), time.monotonic() + seconds
    struck, bit = Counter(), Counter()
    world.is_calm = False
    with ThreadPoolExecutor() as pool:
        others = [pool.submit(bystander, world, random.Random(f"{seed} {lane}")) for lane in range(2)]
        try:
            while (owed := [name for name in FAULTS if not bit[name]]) or time.monotonic() < end:
                name = chance.choice(owed or list(FAULTS))
                print(f"{seconds + time.monotonic() - end:4.0f} s, from {world.deeds[-1].tag}: {name}")
                assert bit[name] or struck[name] < 5, f"{name} never bites"
                fault, target = FAULTS[name]
                struck[name] += 1
                bit[name] += fault(world, random.Random(chance.random()), target, surely=bool(owed))
                recover(world, ["run --on"])
        finally:
            world.is_calm = True
    for lane in others:
        lane.result()
    return {name: f"{bit[name]} of {struck[name]}" for name in FAULTS}


def answer_what_waits(world, chance):
    """A person says yes to some of what the faults have left held, and no to the rest."""
    deeds = {deed.tag: deed for deed in world.deeds}
    for machine in (world.desk, world.node):
        for action in machine.json("pending"):
            deed = deeds[audit.TAG.search(action["command"])[0]]
            if chance.random() < 0.5:
                deed.answer("approve", action["id"], lands=True, machine=machine)
            if not deed.has_landed or deed.site is None:
                deed.answer("reject", action["id"], lands=False, machine=machine)


def stay_flat(world, seconds):
    """Yields a complaint for each process that keeps growing. The first third of the rounds fills caches."""
    end, rounds = time.monotonic() + seconds, []
    warm = [kind for kind in KINDS if kind not in ("run without daemon", "background")]
    while len(rounds) < _LEAST_ROUNDS or time.monotonic() < end:
        succeed(world, [*warm, "run --on", *CALLS * _CALLS_A_ROUND])
        rounds.append({role: processes.weigh(ids) for role, ids in world.long_lived().items()})
    third = len(rounds) // 3
    for role in rounds[0]:
        memory, descriptors = zip(*(weights[role] for weights in rounds), strict=True)
        small, large = median_low(memory[third : 2 * third]), median_low(memory[-third:])
        # These come and go: a process closes its database before it forks, for one.
        few, many = max(descriptors[:third]), min(descriptors[-third:])
        print(line := f"{role}, {len(rounds)} rounds: {small} to {large} KiB, {few} to {many} descriptors")
        if not small or large - small > _MOST_GROWTH_KIB or many - few > _MOST_MORE_DESCRIPTORS:
            yield f"{line}. Memory: {memory}. Descriptors: {descriptors}"


def shut_down(world, mounts):
    if any(statuses := world.stop()):
        yield f"the relay, the program, the node and the gateway ended with {statuses}"
    end = time.monotonic() + 60
    while processes.running() and time.monotonic() < end:
        time.sleep(0.1)
    yield from (f"still running: {line}" for line in processes.running().values())
    if Path("/proc/self/mountinfo").read_text() != mounts:
        yield "the mounts have changed"
    for machine in world.machines:
        # What also happens by itself now and then. It spares a stage that is under a minute old.
        machine.clock[0], machine.env["INTERLOCK_NO_DAEMON"] = 120, "1"
        machine.interlock("gc")


def _soak(world, seed, seconds):
    mounts = Path("/proc/self/mountinfo").read_text()
    world.start()
    succeed(world, KINDS)
    print("faults that bit:", storm(world, seed, seconds * 0.65))
    recover(world, KINDS)
    answer_what_waits(world, random.Random(seed))
    succeed(world, KINDS)
    return [*stay_flat(world, seconds * 0.2), *shut_down(world, mounts), *audit.complaints(world)]


def soak(seed, seconds):
    """It ends the process, and with it the namespace, whatever its threads are waiting for."""
    world, complaints = World(Path.cwd()), None
    try:
        complaints = _soak(world, seed, seconds)
    except BaseException:
        complaints = [traceback.format_exc()]
    (world.root / "deeds.txt").write_text("".join(f"{deed}\n" for deed in world.deeds))
    troubled = Counter(deed.kind for deed in world.deeds if deed.troubles)
    done = Counter(deed.kind for deed in world.deeds)
    print(
        f"seed {seed}, {len(world.deeds)} pieces of work. Troubled:",
        {kind: f"{troubled[kind]} of {done[kind]}" for kind in done},
    )
    print(*complaints, f"{len(complaints)} complaints", sep="\n", file=sys.stderr)
    os._exit(bool(complaints))
