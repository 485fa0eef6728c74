"""The variables that send programs to the proxy."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping

from interlock.formats.secrets import is_secret_variable

_ALWAYS = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
# Where the user has set one of these, it names a proxy that is out of reach, perhaps with its password.
_IF_SET = ("http_proxy", "https_proxy", "ftp_proxy", "grpc_proxy", "pip_proxy", "npm_config_proxy")
_DIRECT = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"


def ssh_option() -> str:
    pipe = shlex.join([sys.executable, "-IS", f"{os.path.dirname(__file__)}/pipe.py"]).replace("%", "%%")
    return f"ProxyCommand={pipe} %h %p"


def variables(port: int, credential: str, environment: Mapping[str, str]) -> dict[str, str]:
    # Not socks5:// for ALL_PROXY: Python's HTTP clients refuse to start with that unless they have an extra.
    url = f"http://{credential}@127.0.0.1:{port}"
    own = [name for name in environment if name.lower().endswith(_IF_SET) and environment[name]]
    found = dict.fromkeys((*_ALWAYS, "YARN_HTTPS_PROXY", *own), url)
    found |= {"NO_PROXY": _DIRECT, "no_proxy": _DIRECT, "NODE_USE_ENV_PROXY": "1"}
    ssh = environment.get("GIT_SSH_COMMAND") or environment.get("GIT_SSH") or "ssh"
    if os.path.basename(ssh.partition(" ")[0]) == "ssh":
        found["GIT_SSH_COMMAND"] = f"{ssh} -o {shlex.quote(ssh_option())}"
    # Not JAVA_TOOL_OPTIONS: every Java program would print it to stderr.
    for name in ("GRADLE_OPTS", "MAVEN_OPTS"):
        theirs = "" if is_secret_variable(name, value := environment.get(name, "")) else value
        found[name] = " ".join([theirs, *_java_options(port, credential)]).strip()
    return found


def _java_options(port: int, credential: str) -> Iterator[str]:
    user, _, password = credential.partition(":")
    parts = {"Host": "127.0.0.1", "Port": port, "User": user, "Password": password}
    for scheme in ("http", "https"):
        yield from (f"-D{scheme}.proxy{part}={value}" for part, value in parts.items())
    yield "-Djdk.http.auth.tunneling.disabledSchemes="
    yield "-Daether.connector.http.useSystemProperties=true"
