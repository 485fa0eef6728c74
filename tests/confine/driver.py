"""Calls `run` in a process of its own. One file holds the spec, and then the outcome."""

import pickle
import sys
from pathlib import Path

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import run

exchange, prelude = Path(sys.argv[1]), sys.argv[2]
spec = pickle.loads(exchange.read_bytes())
exec(prelude)
try:
    outcome = run(spec)
except SandboxError as error:
    outcome = error
exchange.write_bytes(pickle.dumps(outcome))
