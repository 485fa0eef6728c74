"""Where the questions come from, and what a promotion would have saved."""

import subprocess
import sys
from pathlib import Path

import pytest
from autonomy_lab import POLICY, Lab

from interlock.autonomy.promotion import promote
from interlock.autonomy.suggest import suggest


@pytest.fixture
def lab(project):
    return Lab(project)


def suggested(lab, **options):
    return suggest(lab.home, lab.place, **options)


def test_it_counts_each_source_and_what_its_scope_covers(lab):
    lab.rejected(to="staging")
    lab.earn()
    lab.rejected(to="production")
    lab.earn(2, "junior")
    lab.propose("junior")
    lab.propose("junior")  # the same question again
    found = suggested(lab)
    bot, junior = found.sources
    assert (bot.agent, bot.questions, bot.approved, bot.rejected) == ("bot", 7, 5, 2)
    assert (bot.promotable, bot.saved, bot.wrongly_passed) == (True, 5, 1)
    assert (junior.questions, junior.level, junior.promotable, junior.saved) == (3, "provisional", False, 0)
    assert "1 more approved action" in junior.missing[0]
    assert (found.saved, found.questions, found.more) == (5, 10, 0)
    assert suggested(lab, most=1).more == 1


def test_a_question_that_two_rules_ask_is_saved_only_by_both(project):
    second = '[[rule]]\nid = "again"\nverdict = "ask"\ntool = "deploy"\npromotable = {}\n'
    for promotable, saved in ("false", 0), ("true", 10):
        lab = Lab(project, POLICY + second.format(promotable))
        lab.earn()
        found = suggested(lab)
        assert (found.saved, {each.saved for each in found.sources}) == (saved, {0})


def test_a_promoted_agent_is_offered_again_only_for_a_wider_scope(lab):
    lab.earn()
    issued = promote(lab.home, lab.place, "bot", "deploy")
    (source,) = suggested(lab).sources
    assert (source.certificate, source.promotable) == (issued.id, False)
    lab.earn(3, to="qa")
    (source,) = suggested(lab).sources
    assert (source.promotable, source.saved) == (True, 3)


def test_a_ledger_that_does_not_verify_suggests_nothing(lab):
    lab.earn()
    lab.home.store.write(lambda tx: tx.execute("DELETE FROM ledger_records WHERE idx = 2", ()))
    found = suggested(lab)
    assert "does not verify" in found.problem
    assert not found.sources


def test_the_command_says_what_to_run_and_keeps_an_agents_text_harmless(lab):
    lab.earn(to="staging", **{"\x1b[2J": 1})
    shown = lab.project.interlock("autonomy", "suggest").out
    assert "bot on deploy: 5 questions (5 approved, 0 rejected), known-interface" in shown
    assert "\n  interlock autonomy promote --agent bot --rule deploy\n" in shown
    assert "would have saved 5 of 5 questions" in shown
    assert "\x1b" not in shown


@pytest.mark.slow
def test_the_benchmark_runs_and_lets_nothing_out_of_scope_through():
    script = Path(__file__).parents[2] / "benchmarks/autonomy.py"
    argv = [sys.executable, script, "--actions", "200", "--bad", "0.05"]
    lines = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.splitlines()
    saved, outside = (
        int(next(line for line in lines if words in line).split()[-4]) for words in ("saved", "out of scope")
    )
    assert (saved > 0, outside) == (True, 0)
