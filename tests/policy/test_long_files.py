import fnmatch
import gc
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from policy.strategies import seeded

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules import policies
from interlock.model.errors import PolicyError
from interlock.policy.commands import split
from interlock.policy.globs import Glob

RULE = '[[rule]]\nid = "r{0}"\nverdict = "deny"\ncommand = "tool{0}"\nmatch = "tool{0} now"\n'


@pytest.mark.parametrize(("rules", "again"), [(100, 100), (101, 1)])
def test_an_edit_to_a_long_file_has_only_its_own_examples_checked(tmp_path, monkeypatch, rules, again):
    place = Place.of(str(tmp_path), {"HOME": f"{tmp_path}/home", "INTERLOCK_HOME": f"{tmp_path}/state"})
    home, judged, predict = Home.of(place), [], policies.predict_at
    monkeypatch.setattr(policies, "predict_at", lambda *given: judged.append(given) or predict(*given))

    thresholds = gc.get_threshold()

    def load(text):
        judged.clear()
        (tmp_path / "state/policy.toml").write_text(text)
        return policies.policy_for(home, place)

    load(text := "".join(map(RULE.format, range(rules))))
    assert len(judged) == rules
    loaded = load(text.replace("tool7 now", "tool7 later"))
    assert len(judged) == again
    assert len([each for each in loaded.test() if each.source != "built-in"]) == rules
    for _ in range(2):
        with pytest.raises(PolicyError, match="line 40: example 'tool7 now' of rule 'r7' should match"):
            load(text.replace('command = "tool7"', 'command = "other"'))
    assert gc.get_threshold() == thresholds


@seeded
@given(st.text("ab*?[]!-", max_size=7), st.text("ab[]!-\n", max_size=5))
def test_a_glob_fits_what_fnmatch_does(pattern, word):
    assert Glob(pattern).fits(word) == fnmatch.fnmatchcase(word, pattern)


@seeded
@given(st.text("a#|; \t\r\n\x0b\xa0", max_size=8), st.booleans())
def test_words_are_split_as_shlex_does(text, posix):
    assert split(text, posix=posix) == shlex.split(text, posix=posix)
