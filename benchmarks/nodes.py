"""One gateway with many idle nodes: its memory, its CPU, and how soon all are back after a restart.

Takes the number of nodes and the seconds to stay idle. The nodes are this process's coroutines. They enrol,
dial and back off with a real node's code, and run nothing.
"""

import asyncio
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import uvloop
from timing import BIN, cpu_seconds, scratch, verdict

from interlock.fleet import roster
from interlock.fleet.authority import certificates
from interlock.fleet.link import dialler, dialling, greetings, hub
from interlock.fleet.link.link import Handlers, LinkLostError
from interlock.fleet.link.membership import Membership
from interlock.fleet.roster import enrolment
from interlock.formats.note import Signer
from interlock.gate.home import Home
from interlock.gate.place import Place

MOST_MB = 300
SKILLS = {f"skill-{number}": os.urandom(32).hex() for number in range(20)}
PROFILE = roster.Profile("/srv/app", "/home/app", "/var/lib/interlock", "staged", SKILLS)


class Gateway:
    def __init__(self, folder, env, port):
        def usual_limit():
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

        log = folder.parent / "gateway.log"
        self.process = subprocess.Popen(
            [BIN / "interlock", "serve", "--port", "0", "--node-port", str(port)],
            cwd=folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=log.open("w"),
            text=True,
            preexec_fn=usual_limit,
        )
        if not self.process.stdout.readline():
            raise SystemExit(log.read_text())
        self.port = int(self.process.stdout.readline().rpartition(":")[2])

    def megabytes(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def stop(self, how):
        self.process.send_signal(how)
        self.process.wait()


async def enrol(home, place, name):
    invitation = enrolment.invite(home, place, name)
    member = Membership(name, invitation.addresses, invitation.authority, os.urandom(32), b"")
    ledger_key = Signer.generate(name).verifier.vkey
    member = await dialling.apply(member.addresses[0], member, invitation.secret, ledger_key)
    tls = certificates.node_tls(member.authority)
    certificates.present(tls, member.private_key, [member.certificate], home.path)
    return member.addresses[0], tls


async def stay(address, tls, handlers, up):
    waits = dialler.pauses()
    while True:
        with suppress(LinkLostError):
            link = await dialling.connect(address, tls, handlers)
            link.post(greetings.Hello(greetings.VERSION, PROFILE))
            await link.wait()
            if link in up:
                up.remove(link)
                waits = dialler.pauses()
        await asyncio.sleep(next(waits))


async def until_all(up, count, gateway, title):
    started, used = time.monotonic(), cpu_seconds(gateway.process)
    while len(up) < count:
        if time.monotonic() > started + 300:
            raise SystemExit(f"only {len(up)} of {count} nodes are connected")
        await asyncio.sleep(0.02)
    cost = (cpu_seconds(gateway.process) - used) / count * 1000
    print(f"  {title:44} {time.monotonic() - started:8.1f} s    {cost:.1f} ms of the gateway's CPU each")


async def measure(folder, env, count, idle):
    place = Place.of(str(folder), env)
    gateway, home, up, handlers = Gateway(folder, env, 0), Home.of(place), set(), Handlers()
    handlers.on(greetings.Welcome, lambda link, _: up.add(link))
    handlers.on(greetings.Authority, lambda *_: None)
    try:
        await asyncio.sleep(1)
        empty = gateway.megabytes()
        nodes = [await enrol(home, place, f"node-{number}") for number in range(count)]
        staying = [asyncio.ensure_future(stay(*node, handlers, up)) for node in nodes]
        await until_all(up, count, gateway, f"{count} nodes connect at the same instant")
        links, used = set(up), cpu_seconds(gateway.process)
        await asyncio.sleep(idle)
        share = (cpu_seconds(gateway.process) - used) / idle
        if up != links or sum(node.state == "online" for node in roster.listing(home)) != count:
            raise SystemExit("not every node stayed online")
        held, peak = gateway.megabytes(), gateway.megabytes("VmHWM")
        print(f"  {f'idle for {idle} s':44} {share:8.1%} of a core")
        print(f"  {'memory with no node':44} {empty:8.0f} MB")
        print(f"  {'memory with all':44} {held:8.0f} MB   {(held - empty) / count * 1000:.0f} kB each")
        await asyncio.to_thread(gateway.stop, signal.SIGKILL)
        gateway = await asyncio.to_thread(Gateway, folder, env, gateway.port)
        await until_all(up, count, gateway, "all are back, once a killed gateway listens")
        peak = max(peak, gateway.megabytes("VmHWM"))
        print(f"  {'memory at its peak':44} {peak:8.0f} MB")
        if count == 1000:
            verdict(f"peak memory against {MOST_MB} MB", peak / MOST_MB, "under 1x", peak < MOST_MB)
        for each in staying:
            each.cancel()
    finally:
        gateway.stop(signal.SIGTERM)


def main(count=1000, idle=30):
    hub.raise_descriptor_limit()
    with scratch() as (folder, env):
        (workspace := folder / "work").mkdir()
        uvloop.run(measure(workspace, env, count, idle))


main(*map(int, sys.argv[1:]))
