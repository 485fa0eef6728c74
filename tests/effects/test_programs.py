"""Runs the examples of the program tables."""

from importlib.resources import files

import pytest
from effects.scratch_shell import Scratch

from interlock.effects.programs.checks import failed_examples, mistakes
from interlock.effects.programs.table import families, load_family
from interlock.effects.shell.external import HANDLERS

TABLES = {
    file.name.removesuffix(".toml"): load_family(file.name.removesuffix(".toml"))
    for file in (files("interlock.effects.programs") / "tables").iterdir()
}
PROGRAMS = {
    name: program
    for table in TABLES.values()
    for name, program in table.items()
    if name not in program.aliases
}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return Scratch(tmp_path_factory.mktemp("programs"))


def test_the_index_lists_each_program_once():
    assert sorted(families().items()) == sorted(
        (name, family) for family in TABLES for name in TABLES[family]
    )


@pytest.mark.parametrize("name", sorted(PROGRAMS))
def test_an_entry_is_well_formed_and_its_examples_hold(scratch, name):
    program = PROGRAMS[name]
    assert list(mistakes(program, list(HANDLERS))) == []
    assert program.examples or program.match
    places = str(scratch.workspace), str(scratch.home)
    assert list(failed_examples(name, program, lambda text: scratch.predict(text).effects, *places)) == []
