import pytest


@pytest.mark.slow
@pytest.mark.parametrize("odd", [b"\xc2\xa0", b"\xe2\x80\x8d", b"\xe9", b"\n"])
def test_a_passphrase_that_cannot_be_typed_again_is_refused_with_the_place(folder, odd):
    (folder / "phrase").write_bytes(b"long" + odd + b"enough for a backup\r\n")
    folder.interlock("halt")
    told = folder.interlock("ledger", "backup", "../backup", "--passphrase-file", "phrase", status=1).err
    assert "its character 5 is invisible, a special space or not UTF-8" in told
    assert "enough" not in told and not (folder.root / "backup").exists()
