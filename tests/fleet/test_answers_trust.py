import pytest
from keys.devices import KeyFile

from interlock.formats import sshsig


@pytest.fixture
def lines(tmp_path):
    return [sshsig.line_of(KeyFile(tmp_path / name).blob) for name in ("ann", "bot")]


def test_a_list_as_an_editor_saves_it_is_trusted_once_and_can_be_taken_back(folder, lines):
    text = (
        f"\ufeff# ours\r\n\r\nApprover ann {lines[0]} ann@laptop \r\nagent bot {lines[1]}\r\nrequire-signed"
    )
    for verb in ("Now trusts", "Trusts"):
        assert folder.interlock("node", "trust", "--from", "-", input=text).out.count(verb) == 3
    folder.interlock("node", "distrust", "ANN", "--allow-unsigned")
    assert folder.interlock("node", "trust", "--export").out == f"agent bot {lines[1]}\n"


@pytest.mark.parametrize(
    ("second", "problem"), [("agent bot {0}", "key of their own"), ("approver bob AAAA", "entry 2")]
)
def test_a_bad_list_adds_nobody(folder, lines, second, problem):
    text = f"approver ann {lines[0]}\n{second.format(*lines)}\n"
    assert problem in folder.interlock("node", "trust", "--from", "-", input=text, status=None).err
    assert folder.json("node", "trust") == []
