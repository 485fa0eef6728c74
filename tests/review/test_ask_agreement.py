"""Drafts agree by what they would do. Nothing here runs a command."""

import shlex

import pytest
from harness import Project
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.review.ask.agreement import camps
from interlock.review.ask.site import Site


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("agreement"))
    project.sh(
        "mkdir logs build empty; touch logs/a.log logs/b.log logs/keep.txt build/a.o notes.md a.py b.py"
    )
    place = Place.of(str(project.path), project.env)
    here, node = (Site(Home.of(place), place, None, None) for _ in range(2))
    node.node = "web-1"
    return {"here": here, "node": node}


def agree(site, *commands):
    return len(camps([site.read(each) for each in commands])) == 1


@pytest.mark.parametrize(
    ("where", "one", "other"),
    [
        ("here", "rm logs/*.log", "find logs -name '*.log' -delete"),
        ("here", "rm logs/*.log", "find ./logs -type f -name '*.log' -exec rm -f {} +"),
        ("here", "rm logs/*.log", "cd logs && rm -f b.log a.log"),
        ("here", "rm -rf build", "/bin/rm --recursive ./build/ && df -h"),
        ("here", "df -h", "df -k | head"),
        ("here", "cat notes.md", "tail -n 50 ./notes.md"),
        ("here", "mkdir -p x/y", "mkdir x; mkdir x/y"),
        ("here", "python a.py", "python   'a.py';"),
        ("here", "echo 'a b' > out", 'echo "a b" >./out'),
        ("here", "cp -fv notes.md x", "cp -v -f ./notes.md x"),
        ("node", "rm -f logs/*.log", "cd logs && rm *.log"),
        ("node", "rm -rf /var/cache/app", "rm -r -f /var/cache//app"),
        ("here", "ls", "ls -la ."),
        ("here", "du -sh logs", "du -h ./logs/ | sort -h"),
    ],
)
def test_spelling_does_not_count(sites, where, one, other):
    assert agree(sites[where], one, other)


@pytest.mark.parametrize(
    ("where", "one", "other"),
    [
        ("here", "python a.py", "python b.py"),
        ("here", "./clean.sh", "./wipe.sh"),
        ("here", "./clean.sh", "true"),
        ("here", "./rm notes.md", "rm notes.md"),
        ("here", "PATH=. rm notes.md", "rm notes.md"),
        ("here", "make clean", "make install"),
        ("here", "MODE=soft ./clean.sh", "MODE=hard ./clean.sh"),
        ("here", "make && ./deploy", "make || ./deploy"),
        ("here", "make; ./deploy", "./deploy; make"),
        ("here", 'eval "$(./a)"', 'eval "$(./b)"'),
        ("here", "python <<E\nprint(1)\nE", "python <<E\nprint(2)\nE"),
        ("here", "rm notes.md", "rm notes.md; ./clean.sh"),
        ("here", "rm logs/*.log", "rm logs/*"),
        ("here", "rm -r empty", "rmdir empty"),
        ("here", "find logs -mtime +7 -delete", "find logs -mtime +0 -delete"),
        ("here", "chmod 600 notes.md", "chmod 777 notes.md"),
        ("here", "echo a > notes.md", "echo b > notes.md"),
        ("here", "echo a > notes.md", "echo a >> notes.md"),
        ("here", "cp -r logs build", "cp -r logs/. build"),
        ("here", "mv a.py x; mv b.py y", "mv a.py y; mv b.py x"),
        ("here", "systemctl restart nginx", "systemctl stop nginx"),
        ("here", "curl https://example.com/a", "curl -X POST https://example.com/a"),
        ("here", "df -h", "du -sh ."),
        ("here", "cat notes.md", "cat a.py"),
        ("node", "find . -name '*.log' -delete", "find . -name '*.db' -delete"),
        ("node", "ls | xargs rm", "ls"),
        ("node", 'rm -r "$A"', 'rm -r "$B"'),
        ("node", "rmdir data", "rm -rf data"),
        ("here", "grep -q x b.py && rm a.py", "grep -q x b.py || rm a.py"),
        ("here", "grep -q x b.py && rm a.py", "grep -q y b.py && rm a.py"),
        ("here", "rm a.py", "rm a.py; cat /etc/passwd"),
        ("here", "rm a.py", "rm a.py &"),
        ("here", "rm a.py", "rm -i a.py"),
        ("here", "mkdir -m 700 x", "mkdir -m 777 x"),
        ("here", "rmdir logs/x", "rmdir -p logs/x"),
        ("here", "ls logs", "ls build"),
        ("here", "cd logs; ls", "cd build; ls"),
        ("here", "du -sh /var", "du -sh /home"),
        ("here", "date", "date -s 2020-01-01"),
        ("here", "mv -n -f a.py b.py", "mv -f -n a.py b.py"),
        ("here", "echo 1 2; ./t 1>x", "echo 1 2; ./t 2>x"),
        ("node", "rm -rf x; mkdir x", "mkdir x; rm -rf x"),
        ("node", "rm logs/*.log", "rm 'logs/*.log'"),
        ("node", "./t *.py", "./t '*.py'"),
        ("node", "rm -r link", "rm -r link/"),
        ("node", "rm -rf logs/*", "rm -rf logs/*/"),
        ("node", "rm -rf ../x", "rm -rf /x"),
        ("node", "rm -rf .", "rm -rf /workspace"),
    ],
)
def test_what_could_differ_does_not_agree(sites, where, one, other):
    assert not agree(sites[where], one, other)


WORDS = st.lists(st.text("ab -'\"$*;", min_size=1, max_size=4), max_size=3)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(WORDS, WORDS)
def test_an_unknown_program_agrees_only_on_the_same_words(sites, one, other):
    commands = (shlex.join(["./tool", *words]) for words in (one, other))
    assert agree(sites["here"], *commands) == (one == other)
