"""The variables that send programs to the proxy."""

import os
import shlex
import sys
from collections.abc import Mapping

_ALWAYS = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
# Where the user has set one of these, it names a proxy that is out of reach, perhaps with its password.
_IF_SET = ("http_proxy", "https_proxy", "ftp_proxy", "grpc_proxy", "pip_proxy", "npm_config_proxy")
_DIRECT = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"


def variables(port: int, credential: str, environment: Mapping[str, str]) -> dict[str, str]:
    # Not socks5:// for ALL_PROXY: Python's HTTP clients refuse to start with that unless they have an extra.
    url = f"http://{credential}@127.0.0.1:{port}"
    own = [name for name in environment if name.lower().endswith(_IF_SET) and environment[name]]
    found = dict.fromkeys((*_ALWAYS, "YARN_HTTPS_PROXY", *own), url)
    found |= {"NO_PROXY": _DIRECT, "no_proxy": _DIRECT, "NODE_USE_ENV_PROXY": "1"}
    ssh = environment.get("GIT_SSH_COMMAND") or environment.get("GIT_SSH") or "ssh"
    if os.path.basename(ssh.partition(" ")[0]) == "ssh":
        pipe = shlex.join([sys.executable, "-IS", f"{os.path.dirname(__file__)}/pipe.py"]).replace("%", "%%")
        found["GIT_SSH_COMMAND"] = f"{ssh} -o {shlex.quote(f'ProxyCommand={pipe} %h %p')}"
    return found
