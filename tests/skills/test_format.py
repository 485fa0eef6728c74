"""Reading a skill's folder."""

import os
import subprocess
import sys

import msgspec
import pytest
from skill_lab import COUNT, COUNT_SH, write_skill

from interlock.skills import checks
from interlock.skills.reading import prose, read
from interlock.skills.skill import Case, Check, Input, Pathway, Price, Skill, SkillError, Step

BARE = '[pathway.p]\nsteps = ["count.sh"]\n'
FULL = """\
[pathway.all]
summary = "Uses every field."
steps = ["./count.sh", "bin/more.py"]
requires = "git"
reads = ["src/*.py"]
writes = ["${OUT}/", "logs/*.log"]
hosts = ["API.Example.com."]
secrets = ["TOKEN=api-token"]
optional_secrets = "EXTRA"
produces = ["${OUT}/report.json"]
folders = ["${OUT}"]
environment = { DATA = "${INTERLOCK_SKILL_DIR}/data" }
destructive = true
timeout = 30
price = { amount = "0.25", vendor = "acme" }

[pathway.all.inputs]
OUT = { type = "path", default = "out/" }
MODE = { choices = ["fast", "slow"], optional = true, description = "Café speed." }
DEPTH = { type = "integer", minimum = 0, default = 3 }

[[pathway.all.check]]
path = "${OUT}/report.json"
json = { ok = true }

[[pathway.all.check]]
script = "count.sh"

[[pathway.all.case]]
fixture = "bin/"
setup = '''
touch a
touch b'''
inputs = { DEPTH = 2 }
expect = { contains = "done" }

[blueprint]
start = "a"
terminal = ["b"]
states = { a = "", b = "" }

[[blueprint.transition]]
from = "a"
to = "b"
"""
MORE = {"bin/more.py": "print(1)\n"}


@pytest.fixture
def place(tmp_path):
    return tmp_path / "count"


def refusal(folder):
    with pytest.raises(SkillError) as caught:
        read(folder)
    assert caught.value.hint
    return f"{caught.value}\n{caught.value.hint}"


def test_the_smallest_pathway_declares_nothing(place):
    step = Step("count.sh", ("/bin/sh",))
    count = Pathway("Count the lines of a file.", {"FILE": Input("path")}, (step,), produces=("count.txt",))
    assert read(write_skill(place)) == Skill("count", "Counts lines.", {"count": count})


def test_every_field_is_read_and_survives_json(place):
    skill = read(write_skill(place, FULL, MORE))
    step = Step("count.sh", ("/bin/sh",))
    assert skill.pathways["all"] == Pathway(
        summary="Uses every field.",
        inputs={
            "OUT": Input("path", optional=True, default="out"),
            "MODE": Input("choice", "Café speed.", optional=True, choices=("fast", "slow")),
            "DEPTH": Input("integer", optional=True, default="3", minimum=0),
        },
        steps=(step, Step("bin/more.py", ("python3",))),
        requires=("git",),
        reads=("src/*.py",),
        writes=("${OUT}", "logs/*.log"),
        hosts=("api.example.com",),
        secrets=("TOKEN=api-token",),
        optional_secrets=("EXTRA",),
        produces=("${OUT}/report.json",),
        checks=(Check("${OUT}/report.json", is_json=True, json={"ok": True}), Check(script=step)),
        destructive=True,
        timeout=30,
        cases=(Case("", "bin", ("touch a\ntouch b",), {"DEPTH": "2"}, expect=(Check(contains=("done",)),)),),
        price=Price("0.25", "acme"),
        environment={"DATA": "${INTERLOCK_SKILL_DIR}/data"},
        folders=("${OUT}",),
    )
    assert [(each.source, each.target) for each in skill.blueprint.transitions] == [("a", "b")]
    assert msgspec.json.decode(msgspec.json.encode(skill), type=Skill) == skill


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "\n\n" + text.rstrip(),
    ],
    ids=["crlf", "cr", "bom", "blank lines"],
)
def test_files_as_people_save_them_give_the_same_skill(place, save):
    clean = read(write_skill(place, FULL, MORE))
    for name in "skill.toml", "SKILL.md":
        (place / name).write_bytes(save((place / name).read_text()).encode())
    assert read(place) == clean


@pytest.mark.parametrize("name", ["skill.toml", "SKILL.md"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(place, name, encoding):
    write_skill(place, files={name: "# café\n".encode(encoding)})
    assert f"{name}, line 1: the text is not UTF-8" in refusal(place)


@pytest.mark.parametrize(
    ("line", "field", "words"),
    [
        ('prodces = ["a"]', "prodces", "did you mean 'produces'"),
        ('destructive = "no"', "destructive", "Expected `bool`"),
        ("timeout = 0", "timeout", "Give seconds"),
        ("timeout = nan", "timeout", "endless"),
        ("summary = 2024-01-01", "summary", "in quotes"),
        ('summary = "a\\u0000"', "summary", "NUL"),
        ('inputs = { A = "pth" }', "inputs.A", "did you mean 'path'"),
        ('inputs = { A-B = "path" }', "inputs.A-B", "name of a variable"),
        ('inputs = { BASH_ENV = "path" }', "inputs.BASH_ENV", "change what runs"),
        ('inputs = { A = "choice" }', "inputs.A", "choices = "),
        ("inputs = { A = { minimum = 1 } }", "inputs.A.minimum", "integer, number"),
        ('inputs.A = { type = "number", minimum = 2, maximum = 1 }', "inputs.A.minimum", "above"),
        ('inputs.A = { type = "integer", default = "x" }', "inputs.A.default", "digits"),
        ('inputs.A = { pattern = "a+", default = "b" }', "inputs.A.default", "matching a+"),
        ('inputs.A = { type = "path", default = "../x" }', "inputs.A.default", "leaves the workspace"),
        ('inputs.A = { pattern = "(?=a)" }', "inputs.A.pattern", "RE2"),
        ('produces = ["../a"]', "produces", "leaves the workspace"),
        ('produces = ["/etc/a"]', "produces", "leaves the workspace"),
        ('produces = ["*.txt"]', "produces", "is a pattern"),
        ('produces = ["${A}"]', "produces", "not an input"),
        ('writes = ["~/.ssh"]', "writes", "leaves the workspace"),
        ('writes = [""]', "writes", "empty"),
        ('reads = [".", "!.env"]', "reads", "left out"),
        ('writes = ["$A"]\ninputs.A = "path"', "writes", "Write ${A}"),
        ('writes = ["[${A}]"]\ninputs.A = "path"', "writes", "both an input and"),
        ('folders = ["a/../.."]', "folders", "leaves the workspace"),
        ('hosts = ["https://example.com"]', "hosts", "no scheme"),
        ('hosts = ["example.com:443"]', "hosts", "port"),
        ('requires = ["python3 >= 3.11"]', "requires", "no version"),
        ('secrets = ["A"]\ninputs.A = "string"', "secrets", "set already"),
        ('secrets = ["a b"]', "secrets", "secret set"),
        ('environment.LD_PRELOAD = "${A}"\ninputs.A = "path"', "environment.LD_PRELOAD", "what runs"),
        ('environment.INTERLOCK_HOME = "x"', "environment.INTERLOCK_HOME", "set already"),
        ('price = { amount = "-1" }', "price.amount", "is negative"),
        ("check = [{}]", "check[1]", "checks nothing"),
        ('check = [{ path = "../a" }]', "check[1].path", "leaves the workspace"),
        ('check = [{ script = "count.sh", path = "a" }]', "check[1]", "by itself"),
        ('check = [{ script = "/bin/true" }]', "check[1].script", "leaves the skill's folder"),
        ('check = [{ path = "a", exists = false, contains = "b" }]', "check[1]", "no content"),
        ('case = [{ fixture = ".." }]', "case[1].fixture", "leaves the skill's folder"),
        ('case = [{ fixture = "gone" }]', "case[1].fixture", "no folder"),
        ('case = [{ inputs = { B = "1" } }]', "case[1].inputs.B", "unknown input"),
        ('case = [{}]\ninputs.A = "path"', "case[1].inputs", "A is missing"),
        ('case = [{ expect = { script = "count.sh" } }]', "case[1].expect", "cannot run a script"),
        (f"hosts = {['a'] * 1001}", "hosts", "more than 1000"),
        (f"inputs = {{ {', '.join(f'A{n} = {{}}' for n in range(101))} }}", "inputs", "more than 100"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_gets_its_file_line_field_and_fix(place, line, field, words):
    message = refusal(write_skill(place, f"{BARE}{line}\n"))
    assert message.startswith(f"{place}/skill.toml, line 3: pathway.p.{field}: ")
    assert words in message


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("", "no pathway"),
        ('[pathway]\nsteps = ["count.sh"]', "[pathway.NAME]"),
        ("[pathways.p]", "did you mean 'pathway'"),
        ("[pathway.p]", "missing key `steps`"),
        ('[pathway.p.price]\namount = "1"', "correct the name"),
        ("[pathway.p]\nsteps = []", "line 2: pathway.p.steps: it is empty"),
        ('[pathway."a/b"]', "not a pathway's name"),
        ("[pathway.p]\nsummary = “a”", "line 2: not valid TOML"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a" + ".a" * 40 + " = 1", "nested too deeply"),
        ("#" * (1 << 20) + "\n", "larger than 1 MiB"),
        (FULL.replace('to = "b"', 'too = "b"'), "blueprint.transition[1].too: unknown key"),
        (FULL.replace('start = "a"', "start = 1"), "line 38: blueprint.start: wrong value"),
        (FULL.replace('script = "count.sh"', 'script = "gone"'), "line 27: pathway.all.check[2].script"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_file_is_explained(place, toml, words):
    assert words in refusal(write_skill(place, toml, MORE))


@pytest.mark.parametrize("name", ["skill.toml", "SKILL.md", "count.sh"])
def test_a_file_must_be_a_plain_one_of_the_skill(place, name):
    write_skill(place)
    (place / name).rename(place.parent / name)
    assert "has no file" in refusal(place)
    os.mkfifo(place / name)
    assert "has no file" in refusal(place)
    (place / name).unlink()
    (place / name).symlink_to(place.parent / name)
    assert "the skill's folder" in refusal(place)


def test_a_fixture_holds_no_link_out(place):
    write_skill(place, f'{BARE}case = {{ fixture = "f" }}', {"f/deep/a": ""})
    (place / "f/deep/link").symlink_to(place.parent)
    assert "link out of the skill's folder" in refusal(place)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.sh", "echo ran\n"),
        ("a", "#! /bin/sh -eu\necho ran\n"),
        ("a", "#!/usr/bin/env bash -e\necho ran\n"),
        ("a.py", "print('ran')\n"),
        ("a", "#!/usr/bin/env python3\r\nprint('ran')\r\n"),
        ("a", "\ufeff#!/usr/bin/env python3\nprint('ran')\n"),
    ],
)
def test_a_step_runs_without_its_execute_bit(place, name, content):
    write_skill(place, BARE.replace("count.sh", name), {name: content})
    (place / name).chmod(0o644)
    (step,) = read(place).pathways["p"].steps
    assert subprocess.check_output([*step.interpreter, place / step.path]) == b"ran\n"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (COUNT_SH.replace("\n", "\r\n"), "LF line ends"),
        ("#!/usr/bin/env bash\necho a\r\necho b\r\n", "LF line ends"),
        (COUNT_SH.replace("\n", "\r"), "LF line ends"),
        ("\ufeff" + COUNT_SH, "byte order mark"),
        (COUNT_SH.encode("utf-16"), "UTF-8"),
        ("echo a\n", "#!/bin/sh"),
        ("#!.venv/bin/python\n", "a file of the workspace"),
        (b"\x7fELF\0", "chmod +x"),
    ],
)
def test_a_step_that_cannot_run_is_explained(place, content, words):
    assert words in refusal(write_skill(place, BARE.replace("count.sh", "a"), {"a": content}))


@pytest.mark.parametrize(
    ("text", "description", "warning"),
    [
        ("---\nname: count\ndescription: >\n  Counts\n  lines.\n---\n", "Counts lines.", None),
        ("# Count\n\nCounts\nlines.\n\nMore.", "Counts lines.", "start it with front matter"),
        ("Count\n=====\nCounts lines.", "Counts lines.", "start it with front matter"),
        ("# Count\n", "Count", "start it with front matter"),
        ("", "", "start it with front matter"),
        ("---\nname: count\ndescription: Use when: asked\n---\n", "Use when: asked", "in quotes"),
        ("---\nname: other\ndescription: 12\n---\n", "12", "`name: count`"),
        ("---\nname: count\n---\nCounts.", "Counts.", "`description`"),
        ('---\nname: count\ndescription: "\\ud83d\\ude00\\ud800"\n---\n', "\U0001f600\ufffd", None),
        ('---\nname: count\ndescription: "\\UFFFFFFFF"\n---\n', '"\\UFFFFFFFF"', "in quotes"),
        ("\n---\nname: count\ndescription: A\n---\n", "A", "blank lines"),
        *(
            (f"---\n{more}\nname: count\ndescription: A\n---\n", "A", warning)
            for more, warning in {
                "license: MIT\nmetadata: {version: 1}\nallowed-tools: Read Grep": None,
                "version: 1": "move version under `metadata`",
                "compatibility: [linux]": "`compatibility`",
                "allowed-tools: [Read]": "`allowed-tools`",
                "metadata: {tags: [a]}": "`metadata`",
            }.items()
        ),
        ("---\n" + "- " * 2000 + "\n---\nCounts.", "Counts.", "not a YAML table"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_any_prose_will_do_and_the_convention_only_warns(place, text, description, warning):
    assert read(write_skill(place, COUNT, {"SKILL.md": text})).description == description
    assert [warning in each for each in prose.warnings(str(place))] == ([True] if warning else [])


def test_a_skill_is_named_after_its_folder(tmp_path):
    assert read(f"{write_skill(tmp_path / 'My_skill.2')}/").name == "My_skill.2"
    assert "cannot be a skill's name" in refusal(write_skill(tmp_path / "my skill"))
    assert read(tmp_path / "my skill", "other").name == "other"


def test_a_run_imports_no_reader():
    code = "import sys, interlock.skills.inputs, interlock.skills.checks; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"yaml", "re2", "interlock.skills.reading", "interlock.skills.reading.tables"} & set(modules)


def test_a_failed_check_quotes_its_text_as_it_was_written():
    check = Check(contains=("C:\\tmp", "a\nb"), pattern=r"^\d+ \S+$")
    assert checks.failures([check], {}, lambda path, most: None, b"x") == [
        r"the output does not contain `C:\tmp`",
        r"the output does not contain `a\nb`",
        r"the output has no match for `^\d+ \S+$`",
    ]
