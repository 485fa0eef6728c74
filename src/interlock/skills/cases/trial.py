"""Runs one case in its scratch workspace, and says how it went."""

import os
from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

from msgspec.structs import replace

from interlock.formats.secrets import scrub
from interlock.formats.visible import visible
from interlock.gate.access import network
from interlock.gate.approvals import review
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.explain import describe_matches
from interlock.model.errors import InterlockError, SandboxError
from interlock.model.report import Report
from interlock.policy.rule import GATE_RULES
from interlock.skills import checks, declared, inputs
from interlock.skills.library import Pinned, copies
from interlock.skills.running.effects import secrets_of
from interlock.skills.running.output import MOST_OUTPUT_BYTES, captured
from interlock.skills.running.products import Aftermath
from interlock.skills.running.run import missing_programs, run
from interlock.skills.running.steps import MOUNT
from interlock.skills.skill import FOLDER, WORKSPACE, Case, Check, InputError, Pathway, Step

_AGENT: Final = "skill-test"
_TAIL_BYTES: Final = 2000
_TAIL_LINES: Final = 20
_QUOTED_BYTES: Final = 300
# One sandbox serves all lines, and stdout counts those that succeed. The last argument is the step's file.
_EACH_LINE: Final = 'while (($# > 1)); do bash --norc -c -- "$1" >&2 || exit; shift; printf .; done'


class Verdict(NamedTuple):
    result: Literal["pass", "fail", "skip"]
    reason: str = ""
    output: str = ""


class Trial:
    def __init__(self, home: Home, place: Place, pinned: Pinned, name: str, case: Case) -> None:
        self._home, self._place, self._pinned, self._name, self._case = home, place, pinned, name, case
        self._pathway = pinned.skill.pathways[name]
        self._stdout = self._stderr = b""
        self._refused_hosts: list[str] = []

    def verdict(self) -> Verdict:
        try:
            verdict = self._skipped() or self._prepared() or self._tried()
        except InterlockError as error:
            # A machine that has no sandbox says nothing of the skill.
            if isinstance(error, SandboxError) or isinstance(error.__cause__, SandboxError):
                raise
            verdict = Verdict("fail", f"{error}. {error.hint}")
        if verdict.result == "fail" and self._refused_hosts:
            verdict = Verdict("skip", f"needs the network ({', '.join(self._refused_hosts[:5])})")
        printed = "\n".join(filter(None, map(_tail, (self._stdout, self._stderr))))
        if verdict.result == "fail":
            verdict = self._unmet_need() or verdict
        return Verdict(verdict.result, _text(verdict.reason), "" if verdict.result == "pass" else printed)

    def _skipped(self) -> Verdict | None:
        case = self._case
        if case.skip:
            return Verdict("skip", f"marked: {case.skip}")
        programs = list(dict.fromkeys((*case.requires, *self._pathway.requires)))
        if missing := missing_programs(self._place, programs):
            return Verdict("skip", f"needs a program that is not installed: {', '.join(missing)}")
        secrets = secrets_of(self._pathway.secrets)
        if missing := [name for variable, name in secrets.items() if variable not in case.secrets]:
            return Verdict("skip", f"needs the secret {', '.join(missing)}")
        return None

    def _prepared(self) -> Verdict | None:
        """None if the workspace is ready."""
        case = self._case
        self._copy_fixture()
        if not (lines := (*case.probes, *case.setup)):
            return None
        report, done = self._run_lines(lines)
        if report.passed:
            return None
        if not (report.skill and report.skill.failed) or done >= len(lines):
            return Verdict("fail", f"the set-up did not land: {self._why(report)}")
        if done < len(case.probes):
            return Verdict("skip", f"a probe failed: {lines[done]}")
        return Verdict("fail", f"a set-up line failed with exit status {report.exit_code}: {lines[done]}")

    def _unmet_need(self) -> Verdict | None:
        """Asked only after a failure, since a case may well pass without what it can use."""
        if not (lines := self._case.needs):
            return None
        report, done = self._run_lines(lines)
        is_unmet = report.skill and report.skill.failed and done < len(lines)
        return Verdict("skip", f"a probe failed: {lines[done]}") if is_unmet else None

    def _run_lines(self, lines: Sequence[str]) -> tuple[Report, int]:
        """With how many have succeeded. They run as a step does, so a probe sees what a step would."""
        step = Step(next(iter(self._pinned.files)), ("bash", "--norc", "-c", _EACH_LINE, "set-up", *lines))
        report = self._run(Pathway(steps=(step,), writes=(".",)), {})
        done, self._stdout = len(self._stdout), b""
        return report, done

    def _copy_fixture(self) -> None:
        fixture = os.path.normpath(self._case.fixture)
        prefix = "" if fixture == "." else f"{fixture}/"
        for path, file in self._pinned.files.items() if self._case.fixture else ():
            if path.startswith(prefix):
                target = f"{self._place.workspace}/{path.removeprefix(prefix)}"
                os.makedirs(os.path.dirname(target), exist_ok=True)
                with open(target, "xb") as copy:
                    copy.write(copies.read(self._pinned, path))
                os.chmod(target, 0o755 if file.executable else 0o644)

    def _tried(self) -> Verdict:
        case, workspace = self._case, self._place.workspace
        # Without hosts, secrets or a question, there is nothing for a test to be lent or to answer.
        pathway = replace(
            self._pathway,
            hosts=(),
            secrets=(),
            optional_secrets=(),
            destructive=False,
            price=None,
            environment={**self._pathway.environment, **case.secrets},
        )
        given = {
            name: value.replace(f"${{{WORKSPACE}}}", workspace).replace(f"${{{FOLDER}}}", MOUNT)
            for name, value in case.inputs.items()
        }
        self._stderr, self._refused_hosts = b"", []
        try:
            values = inputs.validate(pathway, given, workspace, workspace)
        except InputError as error:
            return self._judged({}, f"{error}. {error.hint}")
        report = self._run(pathway, given)
        if report.passed:
            return self._judged(values, None)
        if report.skill and report.skill.failed:
            return self._judged(values, self._why(report))
        return Verdict("fail", f"the run did not land: {self._why(report)}")

    def _run(self, pathway: Pathway, given: dict[str, str]) -> Report:
        home, place = self._home, self._place
        pinned = replace(self._pinned, skill=replace(self._pinned.skill, pathways={self._name: pathway}))
        with captured() as output:
            report = run(home, place, _AGENT, pinned, self._name, given)
        self._stdout, self._stderr = output.stdout, output.stderr
        if report.interrupted:
            raise KeyboardInterrupt
        if max(len(output.stdout), len(output.stderr)) > MOST_OUTPUT_BYTES * 0.99:
            raise InterlockError(f"it printed {MOST_OUTPUT_BYTES >> 20} MiB", hint="Have it write to a file.")
        connections = network.connections(home.ledger.of_action(report.id))
        self._refused_hosts = list(dict.fromkeys(each.host for each in connections))
        # The policy's holds protect a person's work, and there is none here. The gate's own find faults.
        if report.outcome == "held" and GATE_RULES.isdisjoint(report.rules):
            review.approve(home, place, report.id)
            return replace(report, outcome="committed")
        return report

    def _why(self, report: Report) -> str:
        stopping = [match for match in report.matches if match.verdict != "allow"]
        return "\n".join((*report.notes, *describe_matches(stopping, self._place.workspace, 5)))

    def _judged(self, values: dict[str, str], failure: str | None) -> Verdict:
        case = self._case
        if failure is None and case.fails:
            return Verdict("fail", "it was expected to fail, but passed")
        # Nothing shows that it would have failed with a network too.
        if failure is not None and (not case.fails or (self._refused_hosts and not case.expect)):
            return Verdict("fail", f"it was expected to pass: {failure}")
        faults = [fault for check in case.expect for fault in self._faults(check, values, failure)]
        if faults and failure:
            faults.append(f"It failed as follows: {failure}")
        return Verdict("fail" if faults else "pass", "\n".join(faults))

    def _faults(self, check: Check, values: dict[str, str], failure: str | None) -> list[str]:
        if (path := declared.path(check.path, values)) is None:
            return [f"{check.path} names an input that has no value"]
        printed, left = self._stdout, Aftermath(self._place.workspace, "", ())
        read = left.read if check.exists else left.trace
        if failure is not None and not check.is_json and check.json is None:
            printed += self._stderr + os.fsencode(failure)
        faults = checks.failures([check], values, read, printed)
        if faults and check.path and (start := read(path, _QUOTED_BYTES + 1)):
            verb = "starts with" if len(start) > _QUOTED_BYTES else "holds"
            faults.append(f"{path} {verb} `{visible(start[:_QUOTED_BYTES].decode(errors='replace'))}`")
        return faults


def _text(text: str) -> str:
    """Fit to be stored as JSON, which has no lone surrogates."""
    return scrub(text.encode(errors="backslashreplace").decode()).strip()


def _tail(printed: bytes) -> str:
    return _text("\n".join(printed[-_TAIL_BYTES:].decode(errors="replace").splitlines()[-_TAIL_LINES:]))
