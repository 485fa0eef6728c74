"""Calls `run` in a process of its own. One file holds the spec, and then the outcome."""

import pickle
import sys
from pathlib import Path

from msgspec.structs import replace

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import run

exchange, prelude, then = Path(sys.argv[1]), *sys.argv[2:]
spec = pickle.loads(exchange.read_bytes())
exec(prelude)
try:
    outcome = run(spec)
    if left := outcome.lingering:
        exec(then or "left.end()")
        outcome = replace(outcome, lingering=True)
except SandboxError as error:
    outcome = error
exchange.write_bytes(pickle.dumps(outcome))
