"""Follows secrets to the screen and the network, and downloads to whatever runs them.

A value knows the commands that its text came from. This knows which of those gave a secret or a download.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING

from interlock.effects.programs.table import families
from interlock.effects.shell import credentials
from interlock.effects.shell.addresses import is_local
from interlock.effects.shell.context import Context
from interlock.effects.shell.disk import above
from interlock.effects.shell.values import EMPTY, Argv, Value, blur, join
from interlock.formats.secret_names import NAME_HINTS, is_secret_name
from interlock.model.effect import UNKNOWN_TEXT

if TYPE_CHECKING:
    from interlock.effects.shell.report import Report

ENVIRONMENT: Argv = ("env",)
DECODER: Argv = ("base64", "-d")
_WHOLE_ENVIRONMENT = re.compile(r"(?:env|printenv|set|export|declare|typeset)(?: -[0px]+)?")
_DECODES = re.compile(
    r"(?:base32|base64|basenc|openssl) (?:.* )?(?:-[a-z]*[dD]|--decode)\b|xxd (?:.* )?-p?r|rev$"
)
_SENDS_ANYTHING = frozenset(
    "curl wget http https xh nc ncat netcat socat telnet dig nslookup host ping".split()
)
_FOR_URLS = re.compile("API_?KEY|TOKEN|WEBHOOK")
_URL_WITH_PASSWORD = re.compile(r"[\w+.:-]{1,40}://[^/@:\s]*:[^/@\s]+@")
_PASSES_TEXT = frozenset("echo printf sed awk gawk mawk dd tee env printenv set export declare".split())


def variable_source(name: str, environment: Mapping[str, str]) -> frozenset[Argv]:
    """The origin of a variable that the script has inherited, if its name or its value shows a secret."""
    lower = name.lower()
    secret = any(hint in lower for hint in NAME_HINTS) and is_secret_name(name)
    return frozenset(
        [("printenv", name)] if secret or _URL_WITH_PASSWORD.match(environment.get(name, "")) else []
    )


class Frame:
    """One program while it is followed."""

    def __init__(self, words: list[Value], stdin: Value) -> None:
        self.words = words
        self.stdin = stdin
        self.read: set[Argv] = set()
        self.written: list[str] = []
        self.client: Argv | None = None
        self.hosts: set[str] = set()


class Flows:
    def __init__(self, report: Report, context: Context) -> None:
        self._report = report
        self._context = context
        self.secrets: dict[Argv, str] = {}
        """The commands that print a secret file, with its path."""
        self._naming: set[Argv] = set()
        """The commands that only gave such a file's name."""
        self._relays: set[Argv] = set()
        """The commands that read a file which the script wrote, or that lies outside the workspace."""
        self.downloads: set[Argv] = set()
        self.files: dict[str, Value] = {}
        """What the script has put into files."""
        self.frames: list[Frame] = []

    def read(self, paths: Iterable[str], word: Value, argv: Argv, source: Argv) -> None:
        """`paths` are the names of one file. The command's output will have `source` as its origin."""
        places = self._report.places
        for path in paths:
            credential = credentials.is_credential(path, places.home, self._context)
            if credential or credentials.is_project_secret(path, places.workspace):
                if credentials.hides_values(argv) or credentials.proves_identity(argv, word.text):
                    return
                if not credential and word.sources and credentials.is_plain_search(argv):
                    return
                self.secrets.setdefault(source, path)
                self._naming |= word.sources - self.secrets.keys()
                # A host's own tool shows what it reads.
                if credential or not source:
                    self._report.touch("secret.read", path, argv, set())
            elif self.files and (content := self.content(path)):
                self._relays.add(source)
                if (secret := self._secret(content.sources)) and not self._is_hidden(content.sources):
                    self.secrets.setdefault(source, secret)
                if not self.downloads.isdisjoint(content.sources):
                    self.downloads.add(source)
            elif not places.is_inside(path):
                self._relays.add(source)
        if self.frames:
            self.frames[-1].read.add(source)

    def is_secret(self, path: str) -> bool:
        places = self._report.places
        return credentials.is_project_secret(path, places.workspace) or credentials.is_credential(
            path, places.home, self._context
        )

    def content(self, path: str) -> Value | None:
        if path in self.files:
            return self.files[path]
        return next((blur([self.files[each]]) for each in above(path) if each in self.files), None)

    def wrote(self, path: str) -> None:
        if self.frames:
            self.frames[-1].written.append(path)

    def store(self, path: str, content: Value, *, append: bool) -> None:
        self.files[path] = join((self.files.get(path, EMPTY), content)) if append else content

    def connected(self, argv: Argv, host: str) -> None:
        self.downloads.add(argv)
        if self.frames:
            self.frames[-1].client = argv
            self.frames[-1].hosts.add(host)

    def leave(self) -> None:
        """The innermost program has been followed to its end."""
        frame = self.frames.pop()
        if frame.client is None and not frame.written:
            return
        sources = frame.stdin.sources | frame.read
        if (argv := frame.client) is not None:
            general = argv[0] in _SENDS_ANYTHING
            payload = [
                _payload(word, argv, self._context.environment)
                for word in frame.words
                if general and word.sources
            ]
            self.send(
                sources.union(*payload), argv, variables=general and not all(map(is_local, frame.hosts))
            )
            sources |= {argv}
        if frame.words[0].text == "tee" and len(frame.words) == 2:
            self.files.update(dict.fromkeys(frame.written, frame.stdin))
        else:
            for path in frame.written:
                # An edit or a new mode leaves the file what it was.
                self.files[path] = Value(UNKNOWN_TEXT, sources | self.files.get(path, EMPTY).sources)

    def send(self, sources: frozenset[Argv], argv: Argv, *, variables: bool = True) -> None:
        """Text from `sources` leaves the machine. Only a client for any host has no use for a token."""
        if not variables:
            sources = frozenset(source for source in sources if source[0] != "printenv" or not source[1:])
        if (secret := self._secret(sources)) and not self._is_hidden(sources):
            self._report.add("secret.send", argv, target=secret, reversible=False)

    def _is_hidden(self, sources: frozenset[Argv]) -> bool:
        return any(map(credentials.hides_values, sources - self._naming))

    def is_from_file(self, code: Value) -> bool:
        """Whether text is just a file of the project, so that running it is running that file."""
        plain = bool(code.sources) and not code.text.strip(UNKNOWN_TEXT + " \n")
        files = all(source[0] == "cat" and source[1:] and "-" not in source for source in code.sources)
        return plain and files and self._relays.isdisjoint(code.sources)

    def _secret(self, sources: Iterable[Argv]) -> str | None:
        for source in sorted(sources):
            if source in self.secrets:
                return self.secrets[source]
            if source[:1] == ("printenv",) and (names := self._secret_variables(source[1:])):
                return "$" + names[0]
            if len(source) < 3 and _WHOLE_ENVIRONMENT.fullmatch(" ".join(source)):
                return "the environment"
        return None

    def _secret_variables(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if variable_source(name, self._context.environment)]

    def run(self, code: Value, argv: Argv) -> None:
        """Text is about to be run as code."""
        if fetched := sorted(self.downloads & code.sources):
            self._report.add("code.download", argv, target=" ".join(fetched[0])[:200], reversible=False)
        elif not code.known and any(_DECODES.match(" ".join(source[:8])) for source in code.sources):
            self._report.add("code.download", argv, target="decoded text", reversible=False)

    def show(self, values: Iterable[Value]) -> None:
        """These reach the screen, and so the agent."""
        for sources in dict.fromkeys(value.sources for value in values if value.sources):
            secret = self._secret(sources)
            if secret is None or not all(map(_passes_text, sources - self._naming)):
                continue
            argv = next(source for source in sorted(sources) if self._secret([source]) == secret)
            if secret.startswith("/"):
                self._report.touch("secret.read", secret, argv, set())
            elif secret.startswith("$") or self._shows_secret_variable(sources):
                self._report.add("secret.read", argv, target=secret)

    def _shows_secret_variable(self, sources: frozenset[Argv]) -> bool:
        searches = [source for source in sources if source in self._report.filters]
        wanted = " ".join(word for argv in searches if "-v" not in argv for word in argv[1:]).lower()
        if any(hint in wanted for hint in NAME_HINTS if hint != "pwd"):
            return True
        environment = self._context.environment
        lines = [f"{name}={environment[name]}" for name in self._secret_variables(environment)]
        tests = [self._report.filters[argv] for argv in searches]
        return any(all(test(line) is not False for test in tests) for line in lines)


def _payload(word: Value, argv: Argv, environment: Mapping[str, str]) -> frozenset[Argv]:
    """The origins of a client's word, less what it logs in with. APIs often take a key in the URL."""
    if credentials.proves_identity(argv, word.text):
        return frozenset()
    is_data = any(
        option.startswith(("-d", "--data", "-F")) and text == word.text for option, text in pairwise(argv)
    )
    if is_data or ("://" not in word.text and word.text.strip(UNKNOWN_TEXT)):
        return word.sources

    def logs_in(name: str) -> bool:
        address = _URL_WITH_PASSWORD.match(environment.get(name, ""))
        return word.text.startswith(address[0]) if address else bool(_FOR_URLS.search(name))

    return frozenset(s for s in word.sources if s[0] != "printenv" or not logs_in("".join(s[1:])))


def _passes_text(argv: Argv) -> bool:
    prints = argv[0] in _PASSES_TEXT or families().get(argv[0]) == "readers"
    return prints and not credentials.hides_values(argv)
