"""Writes the published vectors: `PYTHONPATH=tests python -m conformance.authoring.write`."""

import importlib
import json
from pathlib import Path

FOLDER = Path(__file__).parents[3] / "src/interlock/conformance/vectors"


def authored(suite):
    return list(importlib.import_module(f"conformance.authoring.{suite}").vectors())


def text_of(suite):
    vectors = [{key: each[key] for key in ("name", "input", "output")} for each in authored(suite)]
    lines = ",\n".join(map(json.dumps, vectors))
    return f'{{"version": 1, "suite": "{suite}", "vectors": [\n{lines}\n]}}\n'


if __name__ == "__main__":
    for source in sorted(Path(__file__).parent.glob("*.py")):
        if source.stem not in ("by_hand", "write"):
            (FOLDER / f"{source.stem}.json").write_text(text_of(source.stem))
