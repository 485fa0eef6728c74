"""Which of git's settings make it run a program."""

import re

_RUNS_PROGRAM = re.compile(
    r"""
    core\.(editor|pager|askpass|gitproxy|hookspath|fsmonitor|attributesfile) | sequence\.editor
    | (include|includeif|filter|pager|hook|protocol|instaweb|man|browser|sendemail)\..*
    | lfs\.(customtransfer|extension)\..*
    | diff\.external | interactive\.difffilter | init\.templatedir | imap\.tunnel
    | (difftool|mergetool)\..*\.path | gc\.recentobjectshook | uploadpack\.packobjectshook
    | .*\.(\w*command|\w*cmd|program|helper|textconv|driver|uploadpack|receivepack|vcs|browser)
    """,
    re.VERBOSE | re.DOTALL,
)
_SWITCHES = {"true", "false", "0", "1", "yes", "no", "on", "off", ""}
_LFS_FILTER = {
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge --skip -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.process", "git-lfs filter-process --skip"),
    ("filter.lfs.required", "true"),
}
"""What `git lfs install` sets. It runs nothing that the workspace can supply."""


def runs_program(key: str, value: str) -> bool:
    key = key.lower()
    if (key, value) in _LFS_FILTER or key == "protocol.version":
        return False
    if key.startswith("alias."):
        # `rebase -x`, `-c core.pager=…` and their like run programs too.
        return bool(
            re.search(r"^\s*[!-]|(^|\s)(-x|-O|--exec|--ext|--open-files|--\w+-pack|foreach|run\b)", value)
        )
    if key.startswith("submodule.") and key.endswith(".update"):
        return value.startswith("!")
    if value.startswith("ext::") or key.startswith("url.ext::"):
        return True
    return bool(_RUNS_PROGRAM.fullmatch(key)) and not (key == "core.fsmonitor" and value.lower() in _SWITCHES)
