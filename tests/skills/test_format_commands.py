"""`skill new` and `skill show`."""

import pytest
from skill_lab import COUNT, write_skill

from interlock.skills import scaffold
from interlock.skills.reading import prose, read
from interlock.skills.skill import SkillError


@pytest.mark.slow
def test_a_new_skill_passes_its_own_test(folder):
    assert "interlock skill test words" in folder.interlock("skill", "new", "skills/words").out
    folder.interlock("skill", "add", "skills/words")
    assert [each["result"] for each in folder.json("skill", "test", "words")] == ["pass", "pass"]


@pytest.mark.parametrize("name", ["words", "2024", "no"])
def test_a_new_skill_keeps_to_the_convention(tmp_path, name):
    scaffold.write(str(tmp_path / name))
    assert list(read(tmp_path / name).pathways) == ["count"]
    assert prose.warnings(str(tmp_path / name)) == []


def test_a_new_skill_overwrites_nothing(tmp_path):
    (tmp_path / "words").mkdir()
    (tmp_path / "words/skill.toml").write_text("mine")
    with pytest.raises(SkillError, match="exists already"):
        scaffold.write(str(tmp_path / "words"))
    assert {each.name: each.read_text() for each in (tmp_path / "words").iterdir()} == {"skill.toml": "mine"}
    with pytest.raises(SkillError, match="cannot make"):
        scaffold.write(str(tmp_path / "words/skill.toml/inner"))


def test_show_describes_a_folder_and_keeps_its_text_harmless(folder):
    write_skill(folder / "count", COUNT.replace("a file.", "\\u001b[2J\\n") + "destructive = true\n")
    lines = [" ".join(line.split()) for line in folder.interlock("skill", "show", "./count").out.split("\n")]
    assert {
        "Count the lines of \\x1b[2J",
        "destructive yes: a person must approve each run",
        "inputs FILE (path)",
        "reads the whole workspace",
        "writes count.txt",
        "hosts none",
    } <= set(lines)


@pytest.mark.slow
def test_show_prefers_the_pin_to_a_folder_of_its_name(folder):
    write_skill(folder / "count")
    folder.interlock("skill", "add", "count")
    write_skill(folder / "count", COUNT.replace("pathway.count", "pathway.edited"))
    pinned = folder.json("skill", "show", "count/count")
    assert pinned["pathways"]["count"]["input_schema"]["required"] == ["FILE"]
    assert len(pinned["hash"]) == 64
    assert list(folder.json("skill", "show", "./count")["pathways"]) == ["edited"]
    assert "It has: count." in folder.interlock("skill", "show", "count/edited", status=1).err


@pytest.mark.slow
@pytest.mark.parametrize("command", ["show", "check", "draw", "test"])
def test_every_command_takes_the_pin_before_a_folder(folder, command):
    write_skill(folder / "count")
    folder.interlock("skill", "add", "count")
    for path in "count", "count/count":
        write_skill(folder / path, "not TOML")
    for target in "count", "count/count":
        assert f"write ./{target}" in folder.interlock("skill", command, target).err
    for target in "./count", "count/":
        assert "skill.toml" in folder.interlock("skill", command, target, status=1).err


def test_an_input_without_its_option_is_pointed_to_it(folder):
    said = folder.interlock("skill", "run", "words/count", "FILE=private", status=125).err
    assert "--set FILE=VALUE" in said and "private" not in said
