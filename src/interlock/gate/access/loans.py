"""Gathers what a grant lends, from outside the sandbox."""

import glob
import os
import pwd
import shlex
import subprocess
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from interlock.formats import secrets
from interlock.formats.secret_forms import forms_of
from interlock.gate.access.grants import Grant
from interlock.gate.running.request import Request
from interlock.model.errors import InterlockError
from interlock.sandbox.confine import Loans
from interlock.sandbox.proxy.variables import ssh_option

_SECONDS = 60
_SSH_FILES = ("known_hosts*", "config", "config.d", "conf.d", "*.pub", "allowed_signers")
_GPG_FILES = ("pubring.kbx", "pubring.gpg", "public-keys.d", "trustdb.gpg", "gpg.conf", "common.conf")


def gather(request: Request, grant: Grant, search_path: str) -> Loans:
    lender, terms = _Lender(request, grant, search_path), grant.terms
    stored = request.home.secrets()
    for variable, name in terms.variables.items():
        if name not in stored:
            raise InterlockError(
                f"the rule grants a secret that is not stored: {name}",
                hint=f"A person can run `interlock secret set {name}`.",
            )
        lender.mask(name, value := stored[name])
        if variable in terms.secret_files:
            lender.files[variable] = value
        elif b"\0" in value:
            raise InterlockError(f"no variable can hold the secret {name}", hint="Grant it in secret_files.")
        else:
            lender.variables[variable] = os.fsdecode(value)
    if grant.holds_credentials and any(effect.argv[1:2] == ("push",) for effect in grant.effects):
        # A push to a folder runs that repository's hooks here, and the agent may have written them.
        lender.variables["GIT_ALLOW_PROTOCOL"] = "http:https:ssh:git"
    for path in terms.paths:
        lender.paths += sorted(glob.glob(path))
    services = {"ssh-agent": lender.ssh, "git-credentials": lender.git, "gpg-agent": lender.gpg}
    for service in terms.services:
        services[service]()
    return Loans(lender.variables, lender.files, tuple(dict.fromkeys(lender.paths)), lender.masks)


class _Lender:
    def __init__(self, request: Request, grant: Grant, search_path: str) -> None:
        self._place, self._grant = request.place, grant
        self.variables = {"PATH": search_path, "PWD": grant.cwd}
        self.files: dict[str, bytes] = {}
        self.paths: list[str] = []
        self.masks: dict[bytes, bytes] = {}

    def mask(self, name: str, value: bytes) -> None:
        self.masks |= dict.fromkeys(forms_of(value), f"[secret {name}]".encode())

    def ssh(self) -> None:
        socket = self._place.environment.get("SSH_AUTH_SOCK", "")
        if not os.path.exists(socket):
            return  # A rule may lend both ways to push, and ssh itself says what it lacks.
        self.variables["SSH_AUTH_SOCK"] = socket = os.path.realpath(socket)
        self.variables["RSYNC_RSH"] = shlex.join(["ssh", "-o", ssh_option()])
        self.paths.append(socket)
        homes = {self._place.user_home}
        with suppress(KeyError):
            homes.add(pwd.getpwuid(os.getuid()).pw_dir)  # ssh ignores $HOME
        for home in homes:
            self._lend_from(f"{home}/.ssh", _SSH_FILES)

    def gpg(self) -> None:
        self._ask("gpgconf", "--launch", "gpg-agent")
        places = dict(line.split(":", 1) for line in self._ask("gpgconf", "--list-dirs").splitlines())
        if "agent-socket" not in places:
            raise InterlockError("gpgconf names no agent to lend", hint="Install GnuPG, or change the rule.")
        if "keyboxd-socket" in places:
            self._ask("gpgconf", "--launch", "keyboxd")
        sockets = (unquote(places.get(name, "")) for name in ("agent-socket", "keyboxd-socket"))
        self.paths += filter(os.path.exists, sockets)
        self._lend_from(unquote(places["homedir"]), _GPG_FILES)

    def git(self) -> None:
        """The user's helper is asked here, so only its answers for the granted hosts get inside."""
        settings = ["credential.helper="]
        for origin, url in self._origins().items():
            answer = self._ask("git", "credential", "fill", feed=f"url={url}\n\n")
            fields = dict(line.split("=", 1) for line in answer.split("\n") if "=" in line)
            if password := fields.get("password"):
                variable = f"INTERLOCK_GIT_LOGIN_{len(settings)}"
                self.files[variable] = os.fsencode(f"username={fields['username']}\npassword={password}\n")
                self.mask("git-credentials", os.fsencode(password))
                secrets.learn(origin, [os.fsencode(password)])
                helper = f'!f() {{ test "$1" != get || cat "${variable}"; }}; f'
                settings.append(f"credential.{origin}.helper={helper}")
        quoted = ("'" + setting.replace("'", "'\\''") + "'" for setting in settings)
        self.variables["GIT_CONFIG_PARAMETERS"] = " ".join(quoted)

    def _origins(self) -> dict[str, str]:
        """For each granted server that the command may mean, a URL on it."""
        words = list(self._grant.effects[0].argv)
        words += self._ask("git", "-C", self._grant.cwd, "remote", "-v").split()
        reach, origins = self._grant.terms.reach, dict[str, str]()
        for word in (*words, *(f"https://{host}" for host in reach if not glob.has_magic(host))):
            with suppress(ValueError):
                url = urlsplit(word)
                granted = any(fnmatchcase(url.hostname or "", host) for host in reach)
                # Git must read the same host from it as this does.
                plain = word.isprintable() and not set(url.netloc) & set("\\% ")
                if url.scheme in ("http", "https") and granted and plain:
                    origins.setdefault(f"{url.scheme}://{url.netloc.rpartition('@')[2]}", word)
        return origins

    def _lend_from(self, folder: str, patterns: tuple[str, ...]) -> None:
        self.paths += [path for each in patterns for path in glob.glob(f"{glob.escape(folder)}/{each}")]

    def _ask(self, *argv: str, feed: str = "") -> str:
        """Runs in `/`, where no repository has a say, and never prompts. Empty if the program fails."""
        quiet = {"PATH": self.variables["PATH"], "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": ""}
        with suppress(OSError, subprocess.SubprocessError):
            output = subprocess.check_output(
                argv,
                cwd="/",
                env={**self._place.environment, **quiet},
                input=os.fsencode(feed),
                stderr=subprocess.DEVNULL,
                timeout=_SECONDS,
            )
            return os.fsdecode(output)
        return ""
