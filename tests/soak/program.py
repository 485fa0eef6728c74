"""A long-lived agent on the Python API. It answers each line `TOOL TAG` with a line of JSON."""

import asyncio
import json
import sys
from pathlib import Path
from urllib.request import urlopen

from interlock import AsyncGate, Denied, Gate

witness, url, token_file = sys.argv[1:]
own, awaited, remote = (
    Gate("bot"),
    AsyncGate("bot"),
    Gate(url=url, token=Path(token_file).read_text(), timeout=60),
)


def ship(tag: str):
    urlopen(f"{witness}/{tag}").close()


@awaited.tool(name="ship")
async def ship_async(tag: str):
    await asyncio.to_thread(ship, tag)
    return awaited.last_id


ship_here, ship_there = own.tool(ship), remote.tool(ship)
with asyncio.Runner() as runner:
    tools = {
        "sync": lambda tag: ship_here(tag) or own.last_id,
        "async": lambda tag: runner.run(ship_async(tag)),
        "remote": lambda tag: ship_there(tag) or remote.last_id,
    }
    for tool, tag in map(str.split, sys.stdin):
        try:
            answer = {"id": tools[tool](tag)}
        except Denied as refusal:
            answer = {"refusal": str(refusal)}
        print(json.dumps(answer), flush=True)
