"""The commands in the deployment files, run on this machine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from contextlib import ExitStack, closing

import postgres_lab
import pytest
from deploy_lab import ROOT, Box, compose, dockerfile, free_port, steps, unit
from fleet_lab import until
from harness import Project, make_removable

pytestmark = pytest.mark.slow
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


@pytest.fixture
def deploy(tmp_path):
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets"))
    subprocess.run([tmp_path / "deploy/secrets.sh"], check=True)
    yield tmp_path / "deploy"
    make_removable(tmp_path)


def order(deploy, port, token, script):
    """From an agent's machine."""
    agent = Project(deploy.parent / f"agent-{os.urandom(4).hex()}")
    (agent.root / "token").write_text(token)
    flags = "--url", f"https://localhost:{port}", "--token-file", agent.root / "token"
    return agent.lands(script, *flags, "--ca-file", deploy / "secrets/tls.crt", "--on", "node-1")


def wait_for(box, text):
    until(lambda: box.has_said(text), explain=box.log.read_text)


def test_secrets_are_private_and_kept(deploy):
    before = {path: path.read_bytes() for path in deploy.glob("secrets/*")}
    assert set(before) == {deploy / each["file"] for each in compose()["secrets"].values()}
    subprocess.run([deploy / "secrets.sh"], check=True)
    assert before == {path: path.read_bytes() for path in before}
    assert (deploy / "secrets").stat().st_mode & 0o077 == 0


def test_the_image_builds_from_what_is_not_ignored(tmp_path):
    build, target = tmp_path / "build", tmp_path / "opt"
    build.mkdir()
    kept = re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    context = subprocess.check_output(["tar", "-c", "--exclude=__pycache__", *kept], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=context, cwd=build, check=True)
    (command,) = (words for name, words in dockerfile() if name == "RUN" and "install.sh" in words)
    subprocess.run(command.replace("/opt/interlock", str(target)), shell=True, cwd=build, check=True)
    assert len(list(build.glob("dist/*.whl"))) == 1
    assert not (target / "bin/pytest").exists()
    project = Project(tmp_path / "user")
    project.sh(f"unset PYTHONPATH; {target}/bin/interlock run -c 'echo built > note'")
    assert (project / "note").read_text() == "built\n"


@pytest.mark.parametrize(
    ("tag", "image", "status"),
    [(f"v{VERSION}", "example.com/a/b", 0), ("v99", "example.com/a/b", 1), (f"v{VERSION}", "", 1)],
)
def test_a_release_needs_its_names(tag, image, status):
    env = os.environ | {"GITHUB_REF_NAME": tag, "IMAGE": image}
    assert subprocess.run(["bash", "-ec", steps()["Check the names"]], cwd=ROOT, env=env).returncode == status


def test_compose(deploy):
    services, image = compose()["services"], dict(dockerfile())
    assert int(image["USER"].partition(":")[0]) != 0
    ports = {name: (free_port(), free_port()) for name in ("gateway-1", "gateway-2")}
    volumes = deploy.parent / "volumes"

    def command(name):
        words = services[name]["command"]
        entry = services[name].get("entrypoint") or json.loads(image["ENTRYPOINT"])
        return [*entry, *(shlex.split(words) if isinstance(words, str) else words)]

    def box(name):
        mounts = {each.split(":")[1]: volumes / each.split(":")[0] for each in services[name]["volumes"]}
        mounts |= {f"/run/secrets/{s}": deploy / "secrets" / s for s in services[name].get("secrets", ())}
        renames = {f"{other}:8643": f"127.0.0.1:{pair[1]}" for other, pair in ports.items()}
        renames |= dict(zip(("8642", "8643"), map(str, ports.get(name, ())), strict=False))
        renames["postgres:5432/interlock?"] = f"/interlock?host={server.folder}&"
        env = dict(pair.split("=") for pair in image["ENV"].split())
        mounts = {image["WORKDIR"]: volumes / "empty", str(server.folder): server.folder} | mounts
        return Box(deploy / f"{name}.log", mounts, env, image["WORKDIR"], renames)

    with closing(postgres_lab.Server()) as server, ExitStack() as stack, ExitStack() as firsts:
        script = (deploy / "database.sql").read_text().replace("/run/secrets", f"{deploy}/secrets")
        subprocess.run(["psql", "-Xv", "ON_ERROR_STOP=1", server.url()], input=script, text=True, check=True)
        for _ in range(2):  # each `up` runs it
            box("setup").run(*command("setup"))
        first, second, node = map(box, ("gateway-1", "gateway-2", "node"))
        _, *probe = services["gateway-1"]["healthcheck"]["test"]
        assert first.run(*probe, check=False).returncode == 1
        firsts.enter_context(first.running(*command("gateway-1")))
        stack.enter_context(second.running(*command("gateway-2")))
        for gateway in (first, second):
            wait_for(gateway, "Nodes dial")
            gateway.run(*probe)
        assert second.run("interlock", "ui", "--print").stdout.startswith("https://localhost:")
        assert "PostgreSQL" in second.run("interlock", "database", "status").stdout

        invitation = first.run("interlock", "node", "invite", "node-1").stdout
        node.run("interlock", "node", "join", "-", "--no-start", input=invitation)
        stack.enter_context(node.running(*command("node")))
        wait_for(node, "connected to")
        token = first.run("interlock", "agent", "add", "builder").stdout
        for port, _ in ports.values():
            order(deploy, port, token, "echo ran >> note")
        assert (volumes / "workspace/note").read_text() == "ran\nran\n"

        firsts.close()
        holder = f"connected to 127.0.0.1:{ports['gateway-2'][1]}"
        wait_for(node, holder)
        order(deploy, ports["gateway-2"][0], token, "rm note")
        stack.close()

        # The manual's way back from a lost database.
        (volumes / "gateways/passphrase").write_text("a passphrase for this test alone")
        backup = "/var/lib/interlock/backup", "--passphrase-file", "/var/lib/interlock/passphrase"
        first.run("interlock", "ledger", "backup", *backup)
        first.run("interlock", "ledger", "restore", *backup, "--replace")
        assert "holds a ledger" in box("setup").run(*command("setup"), check=False).stderr
        server.sql("DROP SCHEMA interlock CASCADE", server.url("interlock"))
        box("setup").run(*command("setup"))
        for each in (second, node):
            each.run("interlock", "ledger", "verify")


def system_calls(names):
    for name in names:
        if name.startswith("@"):
            listed = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
            yield from system_calls(re.findall(r"^ +([@\w-]+)$", listed, re.MULTILINE))
        else:
            yield name


def test_units_work_within_their_filters(deploy):
    port, renames = free_port(), {"8643": str(free_port()), "${CREDENTIALS_DIRECTORY}": "/run/credentials"}
    disk = deploy.parent / "disk"

    def start(name):
        folders = [f"/var/lib/{each}" for each in unit(name)["StateDirectory"][0].split()]
        mounts = {path: disk / path[1:] for path in (*folders, *unit(name)["ReadWritePaths"], "/traces")}
        for each in unit(name)["LoadCredential"]:
            mounts[f"/run/credentials/{each.split(':')[0]}"] = deploy / "secrets" / os.path.basename(each)
        env = {"HOME": folders[0], "PATH": "/opt/interlock/bin:/usr/bin:/bin"}
        env |= dict(each.split("=") for each in unit(name)["Environment"])
        box = Box(deploy / name, mounts, env, *unit(name)["WorkingDirectory"], renames | {"8642": str(port)})
        words = unit(name)["ExecStart"][0].replace("$OPTIONS", "").split()
        return box, box.running("strace", "-f", "-s0", "-o", f"/traces/{name}", *words)

    (gateway, serving), (node, working) = start("gateway"), start("node")
    with serving:
        wait_for(gateway, "Nodes dial")
        invitation = gateway.run("interlock", "node", "invite", "node-1").stdout
        node.run("interlock", "node", "join", "-", "--no-start", input=invitation)
        with working:
            wait_for(node, "connected to")
            token = gateway.run("interlock", "agent", "add", "builder").stdout
            order(deploy, port, token, "echo ran > note")
    assert (disk / "srv/workspace/note").read_text() == "ran\n"

    for name in ("gateway", "node"):
        trace = (disk / "traces" / name).read_text()
        used, (rule,) = set(re.findall(r"^\d+ +(\w+)\(", trace, re.MULTILINE)), unit(name)["SystemCallFilter"]
        listed = set(system_calls(rule.lstrip("~").split()))
        assert "connect" in used or "accept4" in used
        assert not (used & listed if rule.startswith("~") else used - listed)
        families = unit(name)["RestrictAddressFamilies"][0].split()
        assert set(re.findall(r" socket\((\w+)", trace)) <= set(families)
        assert ("CLONE_NEW" in trace) == (not unit(name)["RestrictNamespaces"])
