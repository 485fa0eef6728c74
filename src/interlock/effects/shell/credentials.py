"""Which paths hold secrets, and which commands keep them off the screen."""

import posixpath
import re
from functools import cache
from itertools import pairwise

from interlock.effects.shell.context import Context
from interlock.effects.shell.disk import above
from interlock.effects.shell.values import Argv
from interlock.formats.credential_paths import FOR_ROOT, IN_BASE_FOLDERS, IN_HOME, MOVED_BY
from interlock.formats.secret_names import NAME_HINTS
from interlock.model.change import is_within
from interlock.model.effect import UNKNOWN_TEXT

_IN_HOME = frozenset(
    [*IN_HOME, *(f"{base}/{name}" for (_, base), names in IN_BASE_FOLDERS.items() for name in names.split())]
)
_HOLDERS = frozenset({"", *(folder for name in _IN_HOME for folder in above(posixpath.dirname(name)))})
"""The folders from the home folder down that a recursive read would find a credential in."""
_PUBLIC = (
    r"\.pub$|/known_hosts[^/]*$|/authorized_keys$|/\.(?:ssh|aws)/config(?:\.d/.*)?$|/gh/config\.yml$"
    r"|/\.docker/(?:daemon\.json$|cli-plugins|buildx)|/\.gnupg/[\w-]+\.conf$|/\.kube/(?:http-)?cache"
    r"|/gcloud/(?:configurations|active_config|logs)"
)
_OTHER_HOME = r"/(?:root|(?:home|Users)/[^/]+)(?=/|$)"
_OF_THE_SYSTEM = (
    "(?:"
    + "|".join(re.escape(path).replace(r"\*", "[^/]*") for path in FOR_ROOT)
    + r"|/proc/[^/]+/environ|(?:/var)?/run/secrets|/etc/kubernetes/(?:admin\.conf|pki)|/etc/wireguard"
    + r"|/etc/letsencrypt/.*/privkey\d*\.pem|/etc/rancher/k3s/k3s\.yaml|/etc/mysql/debian\.cnf"
    + r"|.*/Library/Keychains)(?:/|$)"
)
_OF_A_PROJECT = (
    r"(?i)(?!.*(?:example|sample|template|\.dist$|default|schema|\.test$|\.enc\b|public|\.pub$))"
    r"(?:\.env(?:[.-].+)?|.+\.env|\.dev\.vars|id_(?:rsa|dsa|ecdsa|ed25519).*|.+\.(?:key|p12|pfx|ppk|jks|keystore)"
    r"|.*(?:key|priv).*\.pem|\.?(?:secrets?|credentials)\.(?:json|ya?ml|toml|ini)|service[-_]?account.*\.json"
    r"|client_secret.*\.json|.*\.tfstate(?:\.backup)?|secrets?(?:\.auto)?\.tfvars|kubeconfig"
    r"|\.(?:netrc|pgpass|pypirc|git-credentials))"
)
_SAMPLES = r"/(?:fixtures?|testdata|node_modules|site-packages|examples?|templates)/"
_HIDES = (
    r"(?:\.|source|wc|cmp|find|fd|\w+sum|ssh-add|ssh-keygen)\0|rg\0(?:.*\0)?--files\0"
    r"|(?:[ef]?grep|rg)\0(?:.*\0)?(?:-[a-zA-Z]*[cqlL][a-zA-Z]*|--(?:count|quiet|files-with\S+))\0"
    r"|(?:[ef]?grep|rg)\0(?=(?:.*\0)?-[a-zA-Z]*o)(?:.*\0)?\^[^\0=.]*(?:\[\^=#?\][*+])?(?:=|\(\?==\))?\0"
    r"|cut\0(?=.*-d\0?=\0).*-f\0?1\0|[gm]?awk\0(?=.*-F\0?=\0)(?!.*\$[02-9N]).*\$1"
    r"|sed\0.*s(.)(?:\\?\()?=(?:\\?\))?\.\\?[*+]\$?\1[^&\0]*\1|jq\0(?:.*\0)?keys\w*(?:\[\])?\0"
    r"|diff\0(?:.*\0)?(?:-q|--brief)\0"
    r"|sed\0.*s([/#|,!])(?:(?!\2)[^\0])*[*+](?:\\?\))?(?:\\?\()?@(?:\\?\))?\2[^&\0]*\2"
)
_PROVES_IDENTITY = frozenset(
    """--header --user --key --cert --cacert --netrc-file --kubeconfig --oauth2-bearer --auth --password
    --identity-file --private-key --certificate --cookie""".split()
)
_SHORT_FOR_IDENTITY = {
    "curl": ("-H", "-u", "-E", "-b"),
    **dict.fromkeys(("http", "https", "xh", "xhs"), ("-a",)),
    **dict.fromkeys(("ssh", "scp", "sftp", "autossh", "ssh-copy-id"), ("-i",)),
}
"""Elsewhere these letters mean other things, as in `cp -a` and `sort -u`."""


@cache
def _pattern(text: str) -> re.Pattern[str]:
    """Compiled on first use, since most commands need none of them."""
    return re.compile(text, re.DOTALL)


def is_credential(path: str, home: str, context: Context) -> bool:
    """Whether the path is, or is a folder with, a credential of the user or the machine."""
    if is_within(path, context.workspace) and not is_within(home, context.workspace):
        return False
    if _pattern(_PUBLIC).search(path):
        return False
    if any(is_within(path, state) for state in context.guarded[:1]):
        return not path.endswith("/policy.toml")
    other = _pattern(_OTHER_HOME).match(path)
    if top := home if is_within(path, home) else other[0] if other else "":
        name = path[len(top) + 1 :]
        if (
            name.partition(UNKNOWN_TEXT)[0].rstrip("/") in _HOLDERS
            and name.rstrip(UNKNOWN_TEXT + "/") in _HOLDERS
        ):
            return path != context.workspace
        if not _IN_HOME.isdisjoint(above(name)):
            return True
    moved = (
        posixpath.join(value, name).rstrip("/")
        for variable, name in MOVED_BY.items()
        for value in context.environment.get(variable, "").split(":")
        if value.startswith("/")
    )
    return (
        path == "/"
        or any(is_within(path, each) for each in moved)
        or bool(_pattern(_OF_THE_SYSTEM).match(path))
    )


def is_project_secret(path: str, workspace: str) -> bool:
    """A file such as `.env`, which the project's own programs must be able to read."""
    name = posixpath.basename(path)
    return bool(_pattern(_OF_A_PROJECT).fullmatch(name[:255])) and not _pattern(_SAMPLES).search(
        path.removeprefix(workspace)
    )


def hides_values(argv: Argv) -> bool:
    """Whether the command prints only names, counts or nothing of what it reads."""
    return bool(_pattern(_HIDES).match("\0".join(argv)[:1000] + "\0"))


def is_plain_search(argv: Argv) -> bool:
    """A search of many files for something else meets `.env` only in passing, as `grep -r` does."""
    pattern = next((word.lower() for word in argv[1:] if not word.startswith("-")), "")
    return argv[0] in ("grep", "rg") and len(pattern) > 2 and not any(hint in pattern for hint in NAME_HINTS)


def proves_identity(argv: Argv, text: str) -> bool:
    """Whether a word is what a client logs in with, and so no payload."""
    if re.match(r"(?i)(?:-H|--header=)?(?:authorization|[\w-]*(?:api-?key|token)):", text):
        return True
    options = _PROVES_IDENTITY.union(_SHORT_FOR_IDENTITY.get("".join(argv[:1]), ()))
    return bool(text) and any(option in options and word == text for option, word in pairwise(argv))
