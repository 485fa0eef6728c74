import hashlib
import json
import os
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
from harness import make_removable
from library_lab import Library
from msgspec.structs import replace
from skill_lab import COUNT, COUNT_SH, write_skill

from interlock.cli.skills import target
from interlock.formats import sshsig
from interlock.gate.keys import files as key_files
from interlock.gate.records import operator_action, record_operator_action
from interlock.gate.rules.policies import policy_for
from interlock.model.errors import LimitError
from interlock.skills import library, reading
from interlock.skills.library import changes, copies, signing, sources, tree
from interlock.skills.skill import SkillError


@pytest.fixture
def lab(tmp_path, monkeypatch):
    yield Library(tmp_path, monkeypatch)
    make_removable(tmp_path)


def pin(lab, name="lines", **options):
    return library.add(lab.opened, lab.place, write_skill(lab / name, **options))


def test_a_pin_is_a_read_only_copy_that_later_edits_do_not_reach(lab):
    pinned = pin(lab, files={"lib/a.txt": "a", ".git/config": "x", "__pycache__/a.pyc": "x"})
    (lab / "lines/count.sh").write_text("changed")

    assert library.find(lab.opened, "lines") == pinned
    assert list(pinned.files) == ["SKILL.md", "count.sh", "lib/a.txt", "skill.toml"]
    assert pinned.files["lib/a.txt"].sha256 == hashlib.sha256(b"a").hexdigest()
    assert Path(pinned.folder, "count.sh").read_text() == COUNT_SH
    assert not any(path.stat().st_mode & 0o222 for path in Path(pinned.folder).rglob("*"))
    [listed] = json.loads(lab.skill("list", "--json"))
    assert (listed["name"], listed["pathways"], listed["hash"]) == ("lines", ["count"], pinned.hash)
    assert json.loads(lab.skill("verify", "--json")) == {
        "skills": 1,
        "hash": hashlib.sha256(b'{"lines":"%s"}' % pinned.hash.encode()).hexdigest(),
        "problems": [],
    }
    lab.opened.ledger.verify()


def test_the_hash_binds_paths_bytes_execute_bits_and_the_skill_but_not_the_source(lab):
    first = pin(lab, files={"a": "1"})
    assert pin(lab, "elsewhere/lines", files={"a": "1"}).hash == first.hash
    hashes = {
        first.hash,
        pin(lab, "2/lines", files={"b": "1"}).hash,
        pin(lab, "3/lines", files={"a": "2"}).hash,
    }
    hashes.add(library.add(lab.opened, lab.place, "lines", replace(first.skill, description="Other")).hash)
    hashes.add(library.add(lab.opened, lab.place, "lines", name="other").hash)
    (lab / "lines/a").chmod(0o755)
    hashes.add(library.add(lab.opened, lab.place, "lines").hash)
    assert len(hashes) == 6


def test_what_was_checked_is_what_is_stored(lab, monkeypatch):
    read = reading.read

    def edit_meanwhile(folder, name):
        (lab / "lines/skill.toml").write_text(COUNT + 'hosts = ["example.com"]\n')
        return read(folder, name)

    monkeypatch.setattr(reading, "read", edit_meanwhile)
    pinned = pin(lab)
    assert pinned.skill.pathways["count"].hosts == ()
    assert Path(pinned.folder, "skill.toml").read_text() == COUNT


def test_a_malformed_skill_is_named_by_its_source_and_nothing_of_its_batch_is_pinned(lab):
    write_skill(lab / "all/good")
    write_skill(lab / "all/wrong", COUNT.replace("steps", "stesp"))
    said = lab.skill("add", "all", status=1)
    assert f"{lab / 'all/wrong/skill.toml'}" in said and "stesp" in said
    assert (library.listing(lab.opened), lab.copies()) == ([], [])

    write_skill(lab / "all/wrong")
    lab.skill("add", "all")
    assert [each.name for each in library.listing(lab.opened)] == ["good", "wrong"]


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("ln -s ../private x", "x is a symbolic link"),
        ("ln -s $PWD/../private x", "x is a symbolic link"),
        ("ln -s .. x", "x is a symbolic link"),
        ("ln -s y x; ln -s x y", "is a symbolic link"),
        ("mkdir .git; echo a > .git/config; ln -s .git/config x", "x is a symbolic link"),
        ("mkfifo ../pipe; ln ../pipe x", "x is a pipe"),
        ("touch $'a\\nb'", "cannot hold the path"),
        ("touch $'\\xff'", "cannot hold the path"),
        ("mkdir -p $(printf 'a/%.0s' $(seq 40))", "cannot hold the path"),
        ("truncate -s 1T x", "more than"),
    ],
)
def test_only_the_folders_own_plain_files_get_in(lab, script, problem):
    (lab / "private").write_text("private")
    lab.sh(script, cwd=write_skill(lab / "lines"))
    assert problem in lab.skill("add", "lines", status=1)
    assert lab.copies() == []


def test_a_link_within_the_skill_becomes_a_copy(lab):
    os.symlink("../count.sh", write_skill(lab / "lines", files={"bin/a": ""}) / "bin/count")
    copy = Path(library.add(lab.opened, lab.place, "lines").folder, "bin/count")
    assert not copy.is_symlink() and copy.read_text() == COUNT_SH


def test_too_many_files_are_refused(lab, monkeypatch):
    monkeypatch.setattr(tree, "MOST_FILES", 2)
    with pytest.raises(LimitError):
        pin(lab)


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("chmod u+w lib/a; echo longer > lib/a; chmod u-w lib/a", "lib/a was changed"),
        (
            "cp -p lib/a $T; chmod u+w lib/a; printf b > lib/a; chmod u-w lib/a; touch -r $T lib/a",
            "lib/a was changed",
        ),
        ("cp -p lib/a $T; chmod u+w lib; rm -f lib/a; ln -s $T lib/a; chmod u-w lib", "lib/a was replaced"),
        ("chmod u+w . lib; mv lib $T; ln -s $T lib", "lib was replaced"),
        ("chmod u+w lib; rm -f lib/a; mkfifo lib/a", "lib/a was replaced"),
        ("chmod u+w lib; touch lib/b", "lib/b was added"),
        ("chmod u+w .; mkdir json", "json was added"),
        ("chmod u+w lib; rm -f lib/a", "lib/a was removed"),
        ("chmod +x lib/a", "lib/a has the mode"),
        ("chmod u+w .", "its folder has the mode"),
        ("chmod -R u+w .; rm -r $PWD", "its folder cannot be read"),
    ],
)
def test_drift_names_the_file_and_adding_again_repairs_it(lab, script, problem):
    pinned = pin(lab, files={"lib/a": "a"})
    library.verify(pinned)
    lab.sh(script, cwd=pinned.folder, env={"T": str(lab.root / "other")})
    with pytest.raises(library.DriftError, match=problem):
        library.verify(pinned)
    assert problem in lab.skill("verify", status=1)

    assert "Repaired lines" in lab.skill("add", "lines")
    library.verify(library.find(lab.opened, "lines"))
    assert lab.copies() == [pinned.hash]


def test_an_untouched_copy_is_not_read_again_even_by_a_new_process(lab, monkeypatch):
    pin(lab)
    reads = []
    monkeypatch.setattr(copies, "_stamps", {})
    monkeypatch.setattr(copies, "read", lambda _, path, most: reads.append(path))
    library.verify(library.find(lab.opened, "lines"))
    assert reads == []
    lab.skill("verify")
    assert len(reads) == 3


def sql(lab, statement, *values):
    with closing(sqlite3.connect(lab.state / "interlock.db")) as database, database:
        return database.execute(statement, values).fetchall()


@pytest.mark.parametrize("change", ["manifest", "rollback", "record", "deleted", "revived", "invented"])
def test_a_row_that_differs_from_its_record_is_not_believed(lab, change):
    old = pin(lab)
    [row] = sql(lab, "SELECT hash, manifest FROM skill_pins")
    new = pin(lab, toml=COUNT + "destructive = true\n")
    library.find(lab.opened, name := "lines")
    if change == "manifest":
        sql(lab, "UPDATE skill_pins SET manifest = ?", row[1])
    elif change == "deleted":
        sql(lab, "DELETE FROM skill_pins")
    else:
        if change == "revived":
            library.remove(lab.opened, name)
        if change == "record":
            edit = "UPDATE ledger_records SET record = CAST(replace(record, ?, ?) AS BLOB)"
            sql(lab, edit, new.hash, old.hash)
        name = "other" if change == "invented" else name
        sql(lab, "REPLACE INTO skill_pins VALUES (?, ?, ?)", name, *row)

    with pytest.raises(library.DriftError):
        library.find(lab.opened, name)
    assert name in lab.skill("verify", status=1)
    if change != "record":
        lab.skill("remove", name)
        lab.skill("verify")


@pytest.mark.parametrize("change", ["manifest = x'00'", "manifest = 7", "hash = x'ff'"])
def test_a_row_that_is_not_believed_hides_no_other_skill(lab, change):
    pin(lab)
    library.add(lab.opened, lab.place, write_skill(lab / "other"))
    sql(lab, f"UPDATE skill_pins SET {change} WHERE name = 'lines'")
    bad, good = json.loads(lab.skill("list", "--json"))
    assert (bad["pathways"], "drifted" in bad["drift"], good["pathways"]) == ([], True, ["count"])
    assert lab.skill("list").startswith("lines  blocked\n")
    assert "Left out: the skill lines has drifted" in lab.skill("export", "site")
    assert "0 passed, 1 failed, 1 skipped" in lab.skill("test", "--all", status=1)


def test_a_large_file_is_checked_and_compared_without_being_held(lab):
    old, new = (pin(lab, files={"data": line * 2_000_000}) for line in ("a\n", "b\n"))
    tracemalloc.start()
    try:
        library.verify(new, thorough=True)
        shown = list(changes.of_files(old, new))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert shown[-1] == "@@ binary or large, so not shown: 4,000,000 bytes, now 4,000,000 @@"
    assert peak < 3_000_000


def test_an_update_shows_its_diff_and_effects_and_a_dry_run_only_shows(lab):
    old = pin(lab, files={"gone": "bye\n"})
    shutil.rmtree(lab / "lines")
    toml = (
        COUNT.replace('"path" }', '"path", N = "integer" }') + 'hosts = ["a.example"]\ndestructive = true\n'
    )
    write_skill(lab / "lines", toml, {"count.sh": COUNT_SH + "echo \x1b[2Jdone\n"})

    shown = lab.skill("add", "lines", "--dry-run").splitlines()
    assert {
        "+echo \\x1b[2Jdone",
        "-bye",
        "lines/count",
        "- is not destructive",
        "+ is destructive",
        "+ connects to a.example",
        "+ takes N (integer)",
    } <= set(shown)
    assert (library.find(lab.opened, "lines"), lab.copies()) == (old, [old.hash])

    assert lab.skill("add", "lines").splitlines()[:-1] == shown[:-1]
    assert lab.copies() == [library.find(lab.opened, "lines").hash] != [old.hash]
    assert "is unchanged" in lab.skill("add", "lines")
    assert len(list(lab.opened.ledger.newest("skill-pin"))) == 2


def test_a_copy_outlives_its_pin_while_it_runs_or_is_held(lab):
    running, held = pin(lab, "running"), pin(lab, "held")
    action = replace(operator_action(lab.place, "test"), skill=held.hash)
    record_operator_action(lab.opened, action, "held")
    with library.using(running):
        lab.skill("remove", "running", "held")
        library.verify(running)
    assert "no skill is named" in lab.skill("remove", "running", status=1)
    assert lab.copies() == [held.hash]


def test_starter_skills_are_added_by_name(lab):
    assert "log-triage" in lab.skill("add", "starter:nothing", status=1)
    lab.skill("add", "starter:log-triage")
    assert library.find(lab.opened, "log-triage").origin == "starter:log-triage"


def new_key(lab, name):
    return sshsig.fingerprint(key_files.create(str(lab.root / name), name))


def require(*keys):
    return f"[skills]\nsigners = {json.dumps(keys)}\n"


def test_the_policy_can_require_a_signer_when_adding_and_afterwards(lab):
    ann, bob = new_key(lab, "ann"), new_key(lab, "bob")
    lab.policy(require((lab.root / "ann.pub").read_text()))
    write_skill(lab / "lines")
    assert "is not signed" in lab.skill("add", "lines", status=1)
    lab.skill("sign", "lines", "--key", lab.root / "bob")
    assert f"signed only by {bob}" in lab.skill("add", "lines", status=1)
    lab.skill("sign", "lines", "--key", lab.root / "ann")
    lab.skill("add", "lines")
    pinned = library.find(lab.opened, "lines")
    assert set(pinned.signers) == {ann, bob}

    lab.policy(require(new_key(lab, "eve")))
    with pytest.raises(library.SignerError):
        library.check_signers(pinned, policy_for(lab.opened, lab.place))


@pytest.mark.parametrize(
    "script", ["echo >> lines/count.sh", "touch lines/new", "chmod -x lines/count.sh", "mv lines other"]
)
def test_a_signature_binds_the_files_and_the_name(lab, script):
    new_key(lab, "ann")
    lab.skill("sign", write_skill(lab / "all/lines"), "--key", lab.root / "ann")
    lab.sh(script, cwd=lab / "all")
    assert "no good signature" in lab.skill("add", "all", status=1)


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_openssh_signs_the_same_statement_and_only_our_namespace_counts(lab):
    ann = new_key(lab, "ann")
    (lab / "statement").write_text(signing.statement("lines", pin(lab).files))
    sign = "ssh-keygen -Y sign -f ../ann -n {} < statement | sed 's/$/\\r/' > lines/skill.sig"
    lab.sh(sign.format("interlock-approval"))
    assert "namespace" in lab.skill("add", "lines", status=1)
    lab.sh(sign.format("interlock-skill"))
    assert f"signed by {ann}" in lab.skill("add", "lines")


def test_a_key_inside_the_skill_is_not_published(lab):
    key_files.create(str(write_skill(lab / "lines") / "key"), "")
    assert "would be published" in lab.skill("sign", "lines", "--key", "lines/key", status=1)


def test_checking_and_adding_both_name_a_near_miss(lab):
    blueprint = """[blueprint]
        start = "a"
        terminal = ["a"]
        states.a = ""
        invariants.i = "skill_pined"
    """
    folder = str(write_skill(lab / "lines", COUNT + blueprint))
    for command in "check", "add":
        assert "Did you mean skill_pinned?" in lab.skill(command, folder)


def test_check_refuses_the_files_that_add_would(lab):
    (write_skill(lab / "lines") / "extra").symlink_to("../outside")
    with pytest.raises(SkillError, match="symbolic link"):
        target.find(str(lab / "lines")).read()


def test_a_misspelt_name_removes_nothing(lab):
    pin(lab, "one"), pin(lab, "two")
    with pytest.raises(library.UnknownSkillError):
        library.remove(lab.opened, "one", "tow")
    assert len(library.listing(lab.opened)) == 2
    lab.skill("remove", "one", "two", "one")
    assert library.listing(lab.opened) == []


def test_a_starter_skill_takes_no_ref(lab):
    with pytest.raises(SkillError, match="no ref"), sources.found(lab.place, "starter:all", ref="v1"):
        pass
