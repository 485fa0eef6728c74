"""Files that look right, and hold a character that nobody can see."""

import pytest

pytestmark = pytest.mark.slow


def check(folder, table):
    (folder.state / "programs").mkdir(parents=True)
    (folder.state / "programs/own.toml").write_text(table)
    return folder.interlock("check", "-c", "shipit teardown all", status=None)


@pytest.mark.parametrize(
    "table",
    [
        '[shipit]\ncauses."cloud.destroy" = ["teardown\u200b"]',
        '["ship\u00adit"]\ncauses."cloud.destroy" = ["teardown"]',
        '[shipit.subcommands."teardown\u200b"]\ncauses."cloud.destroy" = ["all"]',
    ],
)
def test_a_program_table_that_could_never_match_is_refused(folder, table):
    result = check(folder, table)
    assert result.status == 1 and "invisible character" in result.err


def test_a_no_break_space_parts_the_words_of_a_form(folder):
    assert check(folder, '[shipit]\ncauses."cloud.destroy" = ["teardown\xa0all"]').status == 75


@pytest.mark.parametrize(
    ("text", "code"), [('extends =\xa0"none"\r\n', "00A0"), ('extends = "none"\r[undo]\r', "000D")]
)
def test_a_syntax_error_names_the_character(folder, text, code):
    folder.policy(text)
    assert f"invisible character U+{code}" in folder.interlock("check", "-c", "true", status=1).err


@pytest.mark.parametrize("odd", [b"\xc2\xa0", b"\xe2\x80\x8d", b"\xe9", b"\n"])
def test_a_passphrase_that_cannot_be_typed_again_is_refused_with_the_place(folder, odd):
    (folder / "phrase").write_bytes(b"long" + odd + b"enough for a backup\r\n")
    folder.interlock("halt")
    told = folder.interlock("ledger", "backup", "../backup", "--passphrase-file", "phrase", status=1).err
    assert "its character 5 is invisible, a special space or not UTF-8" in told
    assert "enough" not in told and not (folder.root / "backup").exists()
