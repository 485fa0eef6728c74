"""In Python `$` also matches before a final newline, so a field's pattern must not lean on it."""

import re
from pathlib import Path

import interlock


def test_no_field_takes_a_final_newline_by_accident():
    loose = [
        f"{path.name}: {line.strip()}"
        for path in Path(interlock.__file__).parent.rglob("*.py")
        for line in path.read_text().splitlines()
        if re.search(r'Meta\(.*pattern=r?"[^"]*\$"', line)
        # Harmless where a newline is allowed anyway, or where the length leaves no room for one.
        and not re.search(r'x00\]\*\$"|\{(\d+)\}\$", max_length=\1\)', line)
    ]
    assert not loose
