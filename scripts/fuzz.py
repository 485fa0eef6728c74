"""Fuzzes one target of tests/fuzz/targets.py. Arguments: its name, seconds of CPU, and a scratch folder."""

import functools
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import atheris

LONGEST_INPUT = 1024
SLOWEST_SECONDS = 5


class Campaign:
    """Goes on after a finding, and keeps the shortest input for each place that fails."""

    def __init__(self, target, seconds):
        self.target, self.end = target, time.process_time() + seconds
        self.executions, self.findings = 0, {}

    def execute(self, data):
        self.executions += 1
        signal.setitimer(signal.ITIMER_PROF, SLOWEST_SECONDS)
        try:
            self.target(data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if "/lib/python" not in frame.filename][-1]
            place = f"{type(error).__name__} at {os.path.relpath(last.filename)}:{last.lineno}"
            self.findings[place] = min(self.findings.get(place, data), data, key=len)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if time.process_time() > self.end:
            self.finish()

    def finish(self):
        print(f"{self.target.__name__}: {self.executions:,} executions, {len(self.findings)} findings")
        for place, data in self.findings.items():
            print(f"  {place}\n    {data!r}")
        sys.stdout.flush()
        # libFuzzer can stop only by the wall clock, and would take SystemExit for a crash.
        os._exit(bool(self.findings))


def too_slow(number, frame):
    # Not TimeoutError, which the code under test may catch as an OSError.
    raise AssertionError("one input takes too long")


def main(name, seconds, folder):
    from fuzz import seeds, targets

    from interlock.policy import loading

    # Otherwise most of the time goes to reading the built-in files again.
    loading.parse = functools.lru_cache(16)(loading.parse)
    corpus, words = Path(folder, name), Path(folder, f"{name}.words")
    corpus.mkdir()
    for number, seed in enumerate(set(seeds.SEEDS[name]())):
        (corpus / str(number)).write_bytes(seed)
    words.write_text(
        "".join('"\\x' + word.hex(" ").replace(" ", "\\x") + '"\n' for word in seeds.words(name))
    )
    signal.signal(signal.SIGPROF, too_slow)
    options = [f"-dict={words}", f"-max_len={LONGEST_INPUT}", f"-artifact_prefix={folder}/", "-timeout=120"]
    atheris.Setup([name, *options, str(corpus)], Campaign(targets.TARGETS[name], float(seconds)).execute)
    atheris.Fuzz()


if __name__ == "__main__":
    # Around the whole run, because many modules are imported on first need.
    with atheris.instrument_imports(include=["interlock"]):
        main(*sys.argv[1:])
