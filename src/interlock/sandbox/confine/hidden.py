"""Where credentials usually lie."""

import glob
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

_IN_HOME = """
    .ssh .gnupg .netrc .git-credentials .git-credential-cache .password-store .pki .vault-token
    .aws .azure .kube .docker .oci .boto .s3cfg .gsutil .databrickscfg .fly/config.yml
    .terraformrc .terraform.d/credentials.tfrc.json .pulumi/credentials.json
    .npmrc .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials .composer/auth.json
    .m2/settings.xml .m2/settings-security.xml .subversion/auth .huggingface/token .kaggle
    .pgpass .my.cnf .mylogin.cnf
    .mozilla .thunderbird snap/firefox snap/chromium .var/app
    .claude/.credentials.json .claude.json .codex/auth.json .gemini/oauth_creds.json .gemini/.env
    .copilot/config.json
    .bash_history .zsh_history .zhistory .sh_history .history .python_history .node_repl_history
    .psql_history .mysql_history .sqlite_history .rediscli_history
""".split()  # noqa: SIM905
_IN_BASE_FOLDERS = {
    ("XDG_CONFIG_HOME", ".config"): """
        gh hub glab-cli git/credentials gcloud doctl hcloud rclone op sops/age containers/auth.json
        helm/registry pypoetry/auth.toml composer/auth.json github-copilot cursor/auth.json Cursor
        google-chrome chromium BraveSoftware microsoft-edge vivaldi opera mozilla 1Password Bitwarden
    """,
    ("XDG_DATA_HOME", ".local/share"): """
        keyrings kwalletd python_keyring uv/credentials fish/fish_history atuin opencode/auth.json
    """,
    ("XDG_STATE_HOME", ".local/state"): "interlock",
    ("XDG_CACHE_HOME", ".cache"): "huggingface/token huggingface/stored_tokens",
}
# Variables that move one of the above, each with what to hide in the place that it names.
_MOVED_BY = {
    "AWS_SHARED_CREDENTIALS_FILE": "",
    "AZURE_CONFIG_DIR": "",
    "CARGO_HOME": "credentials.toml",
    "CLAUDE_CONFIG_DIR": ".credentials.json",
    "CLOUDSDK_CONFIG": "",
    "CODEX_HOME": "auth.json",
    "DOCKER_CONFIG": "config.json",
    "GH_CONFIG_DIR": "hosts.yml",
    "GNUPGHOME": "",
    "GOOGLE_APPLICATION_CREDENTIALS": "",
    "HISTFILE": "",
    "KRB5CCNAME": "",
    "KUBECONFIG": "",
    "NETRC": "",
    "PGPASSFILE": "",
    "XAUTHORITY": "",
}
_FOR_ROOT = (
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/krb5.keytab",
    "/etc/ssh/ssh_host_*_key",
    "/etc/ssl/private",
)


def usual_paths(homes: Iterable[str], environment: Mapping[str, str]) -> Iterator[str]:
    """The usual credential paths that exist on this machine."""
    places = [(home, _IN_HOME) for home in homes]
    for (variable, default), names in _IN_BASE_FOLDERS.items():
        bases = {f"{home}/{default}" for home in homes} | {environment.get(variable, "")}
        places += [(base, names.split()) for base in bases if os.path.isabs(base) and os.path.isdir(base)]
    paths = [f"{folder}/{name}" for folder, names in places for name in names]
    for variable, name in _MOVED_BY.items():
        values = environment.get(variable, "").split(":")
        paths += [os.path.join(value, name) for value in values if os.path.isabs(value)]
    for pattern in (f"/tmp/krb5cc_{os.geteuid()}*", *(() if os.geteuid() else _FOR_ROOT)):
        paths += glob.glob(pattern)
    return (path.rstrip("/") for path in paths if os.access(path.rstrip("/"), os.F_OK))


def targets(path: str) -> Iterator[str]:
    """Where the content of `path` really lies. Dotfile managers fill such folders with links."""
    with suppress(OSError):
        mode = os.stat(path).st_mode
        if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            yield os.path.realpath(path)
        with os.scandir(path) as entries:
            yield from (os.path.realpath(each) for each in entries if each.is_symlink() and each.is_file())
