"""Machines on one switch, as network namespaces that an unprivileged user makes. None has a way out."""

import os
import shutil
import subprocess

from harness import Project

_IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
_MOST_MACHINES = 8


def _address(number):
    return f"10.77.0.{number}"


def _hardware(number):
    return f"02:00:00:00:00:{number:02x}"


class _Namespace:
    """It lasts as long as its holder, which ends with this process at the latest."""

    def __init__(self, *making):
        argv = [*making, "sh", "-c", "echo; read -r _"]
        self.holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline(), "cannot make a network namespace"
        self.enter = "nsenter", f"--target={self.holder.pid}", "--user", "--net", "--preserve-credentials"

    def ip(self, *commands):
        subprocess.run([*self.enter, _IP, "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Network:
    def __init__(self):
        assert _IP, "install iproute2"
        self.switch = _Namespace("unshare", "--user", "--map-root-user", "--net")
        self.switch.ip("link add name switch type bridge", "link set switch up")
        self._spaces, self.processes = [self.switch], []

    def plug(self):
        """Returns the new machine's number and its namespace."""
        number, space = len(self._spaces), _Namespace(*self.switch.enter, "unshare", "--net")
        assert number <= _MOST_MACHINES
        self._spaces.append(space)
        self.switch.ip(
            f"link add name port{number} type veth peer name eth0 netns {space.holder.pid}",
            f"link set port{number} master switch up",
        )
        space.ip(
            "link set lo up",
            f"link set eth0 address {_hardware(number)} up",
            f"address add {_address(number)}/24 dev eth0",
            # An unanswered ARP request would tell a sender of the partition.
            *(
                f"neighbour add {_address(other)} lladdr {_hardware(other)} dev eth0 nud permanent"
                for other in range(1, _MOST_MACHINES + 1)
                if other != number
            ),
        )
        return number, space

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        for space in self._spaces:
            space.holder.communicate()


class Machine(Project):
    """Its commands run in its namespace, with the test's own user id and no capability."""

    def __init__(self, network, root):
        super().__init__(root)
        self._network = network
        self._number, space = network.plug()
        self.address = _address(self._number)
        self._within = *space.enter, "unshare", f"--map-user={os.getuid()}", f"--map-group={os.getgid()}"

    def call(self, *argv, **options):
        return super().call(*self._within, *argv, **options)

    def spawn(self, *argv, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*self._within, *map(str, argv)], cwd=self.path, env=self.env, text=True, **pipes | options
        )
        self._network.processes.append(process)
        return process

    def start(self, *words, **options):
        return self.spawn("interlock", *words, **options)

    def cut_off(self):
        """Its carrier stays, and its packets vanish."""
        self._network.switch.ip(f"link set port{self._number} nomaster")

    def reconnect(self):
        self._network.switch.ip(f"link set port{self._number} master switch")
