"""`interlock run --on NODE -- true` beside a local `interlock run -- true`, as whole warm processes."""

import subprocess
import time
from contextlib import ExitStack
from functools import partial

from timing import alternate, cpu_seconds, make_repository, milliseconds, scratch

MOST_EXTRA_MILLISECONDS = 15
ORDERS = 100


def main():
    with scratch() as (folder, env), ExitStack() as stack:
        for name in ("laptop", "node"):
            make_repository(folder / name, env, 500)
        (folder / "gateway").mkdir()

        def options(name):
            return {
                "cwd": folder / name,
                "env": env | {"INTERLOCK_HOME": f"{folder}/{name}.home"},
                "text": True,
            }

        def start(name, *words):
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            process = subprocess.Popen(
                ["interlock", *words], stdout=subprocess.PIPE, stderr=log, **options(name)
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        def on_gateway(*words):
            return subprocess.run(
                ["interlock", *words], capture_output=True, check=False, **options("gateway")
            ).stdout

        gateway = start("gateway", "serve", "--port", "0", "--node-port", "0")
        url = gateway.stdout.readline().split()[1]
        (folder / "token").write_text(on_gateway("agent", "add", "bench"))
        node = start("node", "node", "join", on_gateway("node", "invite", "one").strip())
        while not on_gateway("node", "find"):
            if node.poll() is not None:
                raise SystemExit((folder / "node.log").read_text())

        def call(flags, number):
            time.sleep(0.1)
            return milliseconds(
                ["interlock", "run", *flags, "--", "true", str(number)], folder / "laptop", env
            )

        print("A command every 100 ms, with the client, the gateway and the node on one machine")
        remote = ["--url", url, "--token-file", folder / "token", "--on", "one"]
        medians = alternate({"local": partial(call, []), "on a node": partial(call, remote)}, 40)
        extra = medians["on a node"] - medians["local"]
        met = "met" if extra <= MOST_EXTRA_MILLISECONDS else "MISSED"
        print(f"  more on a node: {extra:.1f} ms, target {MOST_EXTRA_MILLISECONDS} ms: {met}")
        used = cpu_seconds(gateway)
        for number in range(ORDERS):
            call(remote, number)
        print(f"  the gateway's CPU for each: {(cpu_seconds(gateway) - used) / ORDERS * 1000:.1f} ms")


if __name__ == "__main__":
    main()
