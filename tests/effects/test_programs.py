"""Runs the examples of the program tables."""

from importlib.resources import files

import pytest
from effects.scratch_shell import Scratch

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


def check_entry(program):
    assert program.handler in {"", *HANDLERS}
    for clause in program.does:
        assert [bool(clause.use), bool(clause.run), bool(clause.unknown)].count(True) == 1
    referred = [*program.text, *program.chdir, *program.inert, *program.last]
    referred += [name for clause in program.does for name in (*clause.when, *clause.also, *clause.unless)]
    referred += [clause.on for clause in program.does if not set(clause.on) <= set("-:0123456789")]
    assert set(referred) <= {option.name for option in program.spellings.values()}
    for subcommand in (program.subcommands or {}).values():
        check_entry(subcommand)


@pytest.mark.parametrize("name", sorted(PROGRAMS))
def test_an_entry_is_well_formed_and_its_examples_hold(scratch, name):
    check_entry(PROGRAMS[name])
    assert PROGRAMS[name].examples
    for example in PROGRAMS[name].examples:
        typed = (f"exec {name}", f"exec {example.script.split()[0]}")
        lines = scratch.describe(example.script)
        kept = [line for line in lines if line in example.gives or not line.startswith(typed)]
        assert kept == list(example.gives), example.script
