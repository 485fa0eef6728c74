"""Starts `interlock` as a fork of a process that has imported it, since imports are most of a short test.

Each command is still a process of its own, with its own variables, folder and streams.
`make test-full` sets INTERLOCK_TEST_COLD, and starts each one afresh.
"""

import gc
import importlib
import json
import os
import select
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

_MODULES = """cli.app cli.run cli.answers cli.undo cli.history cli.check cli.halt cli.upkeep cli.hosts
    cli.ledger.verifying cli.policy cli.agents cli.tasks cli.skills.run cli.skills.library
    gate.access.connect gate.keys cli.show""".split()
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "SSL_")
_MOST_BYTES = 100_000
_starting = threading.Lock()


def _at_start(environment):
    return tuple(sorted(pair for pair in environment.items() if pair[0].startswith(_READ_AT_START)))


def suits(argv, environment, usual):
    return (
        argv[0] == "interlock"
        and not os.environ.get("INTERLOCK_TEST_COLD")
        and "INTERLOCK_NO_DAEMON" in environment
        and environment.get("PATH", "").split(":")[0] == os.path.dirname(sys.executable)
        and _at_start(environment) == _at_start(usual)
        and len(json.dumps([argv, environment])) < _MOST_BYTES
    )


@cache
def _parent(environment):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = [sys.executable, "-P", __file__, str(theirs.fileno())]
        return ours, subprocess.Popen(argv, env=dict(environment), pass_fds=[theirs.fileno()], **pipes)


def run(argv, environment, cwd, input):
    """As `subprocess.run` with captured text."""
    with _starting:
        parent, _ = _parent(_at_start(environment))
    umask = next(line for line in _lines("/proc/self/status") if line.startswith("Umask"))
    request = json.dumps([argv, environment, str(cwd), int(umask.split()[1], 8)]).encode()
    (stdin, given), (out, stdout), (err, stderr), (status, told) = (os.pipe() for _ in range(4))
    socket.send_fds(parent, [request], [stdin, stdout, stderr, told])
    for descriptor in (stdin, stdout, stderr, told):
        os.close(descriptor)
    pool = ThreadPoolExecutor()
    pool.submit(_give, given, input)
    read = [pool.submit(lambda each: "".join(_lines(each)), each) for each in (status, out, err)]
    pool.shutdown(wait=False)
    return subprocess.CompletedProcess(argv, int(read[0].result()), read[1].result(), read[2].result())


def _lines(file):
    with open(file, errors="surrogateescape") as opened:
        return opened.readlines()


def _give(descriptor, text):
    with open(descriptor, "w", errors="surrogateescape") as file:
        file.write(text)


def _serve(requests):
    """Returns only in a fork, which is then ready to be the command."""
    running = {}
    while True:
        for ready in select.select([requests, *running], [], [])[0]:
            if ready is not requests:
                pid, told = running.pop(ready)
                os.write(told, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(told)
                os.close(ready)
                continue
            request, descriptors, _, _ = socket.recv_fds(requests, _MOST_BYTES * 2, 4)
            if not request:
                sys.exit()
            if not (pid := os.fork()):
                requests.close()
                return _become(descriptors[:3], *json.loads(request))
            running[os.pidfd_open(pid)] = pid, descriptors.pop()
            for descriptor in descriptors:
                os.close(descriptor)


def _become(streams, argv, environment, cwd, umask):
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    os.closerange(3, 1024)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    os.umask(umask)
    sys.argv = [os.path.join(os.path.dirname(sys.executable), argv[0]), *argv[1:]]


if __name__ == "__main__":
    from interlock.client import main

    for module in _MODULES:
        importlib.import_module(f"interlock.{module}")
    gc.freeze()
    _serve(socket.socket(fileno=int(sys.argv[1])))
    main()
