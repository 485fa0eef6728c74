"""A pathway's run: all steps on one stage, and nothing lands unless they and the checks pass."""

import hashlib
import json
import os
import shutil
import subprocess

import pytest
from harness import Result
from network_lab import Lab, rule
from skill_lab import COUNT, write_skill

from interlock.cli.app import carry_out
from interlock.gate import inbox
from interlock.gate.access.secrets import set_secret
from interlock.gate.approvals import review
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.history import stories
from interlock.skills import library

SECRET = "tangerine-4711-walrus"
slow = pytest.mark.slow


class Bench:
    """Runs the command line in this process, on a skill named `job`."""

    def __init__(self, project, monkeypatch, capfd):
        self.project, self._capfd, self.set = project, capfd, monkeypatch.setenv
        for name in list(os.environ):
            monkeypatch.delenv(name)
        for name, value in project.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(project.path)
        self.place = Place.here()
        self.home = Home.of(self.place)

    def add(self, *steps, more="", **files):
        """Each step is a line of sh. `more` is TOML."""
        scripts = {f"{number}.sh": f"#!/bin/sh\n{step}\n" for number, step in enumerate(steps, 1)}
        toml = f'[pathway.go]\nsummary = "Go."\nsteps = {json.dumps(list(scripts))}\n{more}\n'
        files = {name.replace("_", "."): text for name, text in files.items()}
        folder = write_skill(self.project.root / "job", toml, scripts | files)
        self.pinned = library.add(self.home, self.place, folder)
        return self

    def command(self, *words):
        self._capfd.readouterr()
        status = carry_out(list(map(str, words)))
        result = Result(subprocess.CompletedProcess(words, status, *self._capfd.readouterr()))
        assert "Traceback" not in result.err, result
        return result

    def run(self, *flags, **inputs):
        sets = (word for name, value in inputs.items() for word in ("--set", f"{name}={value}"))
        report = self.project.root / "report.json"
        result = self.command("skill", "run", "job/go", "--report", report, *flags, *sets)
        result.report = json.loads(report.read_text())
        return result

    def passes(self, *flags, **inputs):
        result = self.run(*flags, **inputs)
        assert (result.status, result.outcome, result.passed) == (0, "committed", True), result
        return result

    def stops(self, status, outcome, *flags, **inputs):
        before = self.project.tree()
        result = self.run(*flags, **inputs)
        assert (result.status, result.outcome) == (status, outcome), result
        assert self.project.tree() == before
        return result

    def approve(self, result, *excepted):
        review.approve(self.home, self.place, result.id, excepted)

    def latest(self):
        return next(stories(self.home))


@pytest.fixture
def bench(project, monkeypatch, capfd):
    return Bench(project, monkeypatch, capfd)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_steps_share_a_stage_and_the_receipt_binds_them_without_values(bench):
    more = 'inputs = { NAME = "string" }\nproduces = ["out/${NAME}.txt"]'
    bench.add("mkdir out; echo one > /tmp/draft", 'cat /tmp/draft > "out/$NAME.txt"', more=more)
    result = bench.passes(NAME="quince")
    id, salt = result.id, result.products[0]["salt"]
    assert (bench.project / "out/quince.txt").read_text() == "one\n"
    fields = bench.latest().outcome.fields
    assert fields["passed"] is True
    assert fields["skill"] == {
        "name": "job/go",
        "hash": bench.pinned.hash,
        "steps": [{"name": "1.sh", "exit_code": 0}, {"name": "2.sh", "exit_code": 0}],
        "products": [{"name": "out/${NAME}.txt", "salted": sha256(salt + sha256("one\n"))}],
        "failed": None,
    }
    assert "quince" not in str([record.fields for record in bench.latest().records])
    assert "skill run job/go --set NAME=quince" in bench.command("log").out
    assert sha256("one\n") in bench.command("show", id).out
    assert bench.command("undo").status == 0
    assert not (bench.project / "out").exists()


@pytest.mark.parametrize(
    ("step", "more", "status", "failed", "said"),
    [
        ("exit 3", "", 3, "step", "The step 2.sh failed with exit status 3"),
        ("exit 75", "", 1, "step", "exit status 75"),
        ("rm a", "", 1, "product", "a is missing"),
        ("rm a; ln -s /etc/hostname a", "", 1, "product", "a is missing"),
        (":", '[[pathway.go.check]]\npath = "a"\ncontains = ["two"]', 1, "check", "does not contain"),
        ("echo one", '[[pathway.go.check]]\ncontains = ["two"]', 1, "check", "the output does not"),
        ("touch /tmp/ok", '[[pathway.go.check]]\nscript = "ok.sh"', 1, "check", "The check ok.sh failed"),
        pytest.param("sleep 30", "timeout = 1", 143, "step", "within the run's 1 seconds", marks=slow),
    ],
)
def test_nothing_lands_after_a_failure(bench, step, more, status, failed, said):
    bench.add("echo one > a", step, more=f'produces = ["a"]\n{more}', ok_sh="#!/bin/sh\ntest -e /tmp/ok\n")
    result = bench.stops(status, "failed")
    assert (result.failed, result.passed) == (failed, False)
    assert said in result.err
    assert bench.latest().outcome.fields["passed"] is False


def test_no_step_runs_after_one_has_failed(bench):
    result = bench.add("false", "echo ran").stops(1, "failed")
    assert (result.out, result.steps) == ("", [{"name": "1.sh", "exit_code": 1}])


def test_checks_see_output_and_untouched_files_and_deletions(bench):
    checks = [
        'contains = ["done"]',
        'path = "README.md"\nnot_empty = true',
        'path = "assets/a.svg"\nexists = false',
    ]
    more = 'writes = ["assets"]\n' + "".join(f"[[pathway.go.check]]\n{check}\n" for check in checks)
    assert bench.add("rm -r assets; mkdir assets; echo done", more=more).passes().out == "done\n"


def test_a_product_must_be_written_by_the_run(bench):
    (bench.project / "a").write_text("same\n")
    bench.add(
        "case $WRITE in yes) echo same > a;; mode) chmod +x a;; esac",
        more='inputs = { WRITE = "string" }\nproduces = ["a"]',
    )
    for write in ("no", "mode"):
        assert "was not written by this run" in bench.stops(1, "failed", WRITE=write).err
    assert bench.passes(WRITE="yes").products[0]["digest"] == sha256("same\n")


def test_what_a_step_leaves_running_is_gone_before_the_next(bench):
    bench.add("setsid sleep 987 >/dev/null 2>&1 &", "! grep -qs 98[7] /proc/[0-9]*/cmdline")
    assert "were ended: 1" in bench.passes().err


def test_inputs_are_data_even_when_named_like_options(bench):
    more = 'inputs = { TEXT = "string", dry_run = "string", unconfined = "string" }\nproduces = ["a"]'
    text = "$(touch x); `touch y`\n'\""
    bench.add('printf %s "$TEXT" > a', more=more)
    assert bench.passes(TEXT=text, dry_run=1, unconfined=1).changes["created"] == ["a"]
    assert (bench.project / "a").read_text() == text
    assert "no input 'OTHER'" in bench.stops(125, "failed", OTHER=1).err


def test_the_callers_environment_and_the_workspace_do_not_choose_what_runs(bench):
    project = bench.project
    project.sh(
        """mkdir bin; printf '#!/bin/sh\\necho planted >&2\\n' | tee bin/cat bin/tool > .git/hooks/pre-commit
        chmod +x bin/* .git/hooks/pre-commit; echo 'print("planted")' | tee json.py > bin/json.py
        echo '* filter=x' > .git/info/attributes; git config include.path more
        git config core.fsmonitor "$PWD/bin/tool"; git config -f .git/more filter.x.clean "$PWD/bin/tool"
        """
    )
    step = "bash -c 'cat README.md'; python3 -c 'import json, sibling'; git commit -qam Next; env"
    bench.add(step, more='writes = [".git"]', sibling_py="print('own module')\n")
    for name, value in {
        "PATH": f"{project / 'bin'}:bin::{project.env['PATH']}",
        "BASH_ENV": project / "bin/tool",
        "BASH_FUNC_cat%%": "() { echo planted; }",
        "PYTHONPATH": project / "bin",
        "NODE_OPTIONS": "--require=planted",
        "GIT_SSH_COMMAND": "planted",
        "MAVEN_OPTS": "planted",
    }.items():
        bench.set(name, str(value))
    result = bench.passes()
    assert "planted" not in result.out + result.err
    assert "# App" in result.out
    assert "own module" in result.out
    assert project.sh("git show HEAD:src/price.py") == (project / "src/price.py").read_text()
    assert "not installed: tool" in bench.add(":", more='requires = ["sh", "tool"]').stops(125, "failed").err


def test_steps_see_only_the_copy_and_what_is_declared(bench):
    project = bench.project
    (project.home / "diary").write_text("x")
    assert bench.command("run", "-c", "echo x > /tmp/shared").status == 0
    probe = 'for f in src/tax.py README.md .env ~/diary /tmp/shared "$INTERLOCK_SKILL_DIR/SKILL.md"'
    step = f'{probe} {project.state}/*; do test ! -e "$f" || echo "${{f##*/}}"; done'
    more = 'inputs = { FILE = "path" }\nreads = ["src"]\nwrites = ["notes/*.csv"]'
    bench.add(step, '! chmod u+w "$INTERLOCK_SKILL_DIR" && echo 1 > notes/new.csv', more=more)
    assert bench.passes(FILE="README.md").out.split() == ["tax.py", "README.md", "SKILL.md"]
    assert sorted(os.listdir(project / "notes")) == ["new.csv", "todo.md"]


def test_drift_refuses_the_run_on_record(bench):
    bench.add("echo ran")
    os.chmod(path := f"{bench.pinned.folder}/1.sh", 0o755)
    with open(path, "a") as file:
        file.write("echo more\n")
    result = bench.stops(77, "denied")
    assert (result.rules, result.out) == (["skill-drift"], "")
    assert "1.sh" in result.err
    assert bench.latest().rules == ["skill-drift"]


@pytest.mark.parametrize(("excepted", "passed"), [((), True), (("build",), True), (("a",), False)])
def test_undeclared_changes_hold_the_run_and_its_approval_says_whether_it_passed(bench, excepted, passed):
    bench.add("echo one > a; mkdir build; echo > build/b", more='produces = ["a"]')
    result = bench.stops(75, "held")
    assert (result.rules, result.passed) == (["undeclared-effect"], False)
    bench.approve(result, *excepted)
    fields = bench.latest().outcome.fields
    assert (fields["outcome"], fields["passed"]) == ("committed", passed)
    salted = sha256(result.products[0]["salt"] + sha256("one\n"))
    assert [product["salted"] for product in fields["skill"]["products"]] == [salted] * passed


def test_a_destructive_pathway_asks_for_exactly_its_inputs_whatever_the_rules(bench):
    bench.project.policy('[[rule]]\nid = "all"\nverdict = "allow"\ntool = "job/*"\n')
    bench.add("echo ran", more='destructive = true\ninputs = { FILE = "path" }')
    for path, inside in (("README.md", "README.md"), ("src", "src/tax.py")):
        asked = bench.stops(75, "asked", FILE=path)
        assert (asked.rules, asked.out) == (["destructive-pathway"], "")
        bench.approve(asked)
        bench.stops(75, "asked", FILE="notes")
        (bench.project / inside).write_text("edited")
        bench.approve(bench.stops(75, "asked", FILE=path))
        bench.passes(FILE=path)
    bench.approve(bench.stops(75, "asked", FILE="src"))
    bench.add("echo other", more='destructive = true\ninputs = { FILE = "path" }').stops(
        75, "asked", FILE="src"
    )


def test_a_secret_takes_consent_and_stays_masked(bench):
    bench.add('echo "got $KEY"', more='secrets = ["KEY=deploy"]')
    assert "secret set deploy" in bench.stops(125, "failed").err
    set_secret(bench.home, bench.place, "deploy", SECRET.encode())
    allow = '[[rule]]\nid = "mine"\nverdict = "allow"\neffect = "secret.read"\ntool = "job/go"\n'
    bench.project.policy(allow)
    assert bench.run("--dry-run").out == "got \n"
    asked = bench.stops(75, "asked")
    assert asked.rules == ["skill-secret"]
    bench.approve(asked)
    assert bench.passes().out == "got [secret deploy]\n"
    bench.stops(75, "asked")
    bench.project.policy(f'{allow}target = "deploy"\n')
    bench.add('echo "$KEY" > a', more='secrets = ["KEY=deploy"]\nproduces = ["a"]')
    assert bench.stops(75, "held").rules == ["secret-in-stage"]


def test_declared_effects_are_judged_beforehand(bench):
    bench.add("echo ran", more='produces = ["src/new.py"]\ninputs = { FILE = "path" }')
    assert bench.stops(75, "asked", FILE=".env").rules == ["reading-secrets"]
    for policy in (
        '[[rule]]\nid = "no"\nverdict = "deny"\npath = "./src"\n',
        '[profiles]\nread-only = ["local"]\n',
    ):
        bench.project.policy(policy)
        assert bench.stops(77, "denied", FILE="README.md").out == ""


def test_a_task_narrows_what_the_pathway_sees(bench):
    bench.project.policy('extends = "strict"\n')
    bench.add("ls > src/seen", more='produces = ["src/seen"]')
    create = ("task", "create", "--agent", "local", "--tool", "job/go", "--path")
    bench.stops(77, "denied", "--task", bench.command(*create, "./notes").out.strip())
    bench.passes("--task", bench.command(*create, "./src").out.strip())
    assert (bench.project / "src/seen").read_text() == "src\n"


def test_under_strict_a_rule_that_names_the_pathway_is_enough(bench):
    bench.add('cat "$FILE" > a', more='inputs = { FILE = "path" }\nproduces = ["a"]')
    bench.project.policy('extends = "strict"\n')
    bench.stops(77, "denied", FILE="src/tax.py")
    bench.project.policy('extends = "strict"\n[[rule]]\nid = "go"\nverdict = "allow"\ntool = "job/go"\n')
    bench.passes(FILE="src/tax.py")


def test_the_inbox_shows_a_run(bench):
    asked = bench.add("touch a", more="destructive = true").stops(75, "asked")
    shown = inbox.item(bench.home, bench.place, bench.home.find(asked.id))
    assert (shown.tool, shown.skill.hash) == ("job/go", bench.pinned.hash)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(("declared", "allowed"), [(True, True), (True, False), (False, True)])
def test_a_host_must_be_declared_and_pass_the_policy(bench, declared, allowed):
    with Lab() as lab:
        web = lab.web()
        bench.project.policy(rule("allow", "127.0.0.1") * allowed)
        bench.add(
            f"curl -fsS --noproxy '' http://127.0.0.1:{web.port}/x", more='hosts = ["127.0.0.1"]' * declared
        )
        assert bench.run().passed == bool(web.seen) == (declared and allowed)


@slow
def test_the_daemon_serves_pathways_and_commands_in_turn(project):
    project.interlock("skill", "add", write_skill(project.root / "lines", COUNT))
    project.warm()
    for lines in (1, 2, 3):
        project.lands(f"seq {lines} > list; touch /tmp/shared")
        project.interlock("skill", "run", "lines/count", "--set", "FILE=list")
        assert (project / "count.txt").read_text() == f"{lines}\n"
    step = "#!/bin/sh\ntest ! -e /tmp/shared && touch /tmp/shared && echo new > count.txt\n"
    project.interlock("skill", "add", write_skill(project.root / "other", COUNT, {"count.sh": step}))
    for _ in range(2):
        project.interlock("skill", "run", "other/count", "--set", "FILE=list")
        assert (project / "count.txt").read_text() == "new\n"


def test_an_export_confirms_no_guess_at_a_product(bench):
    bench.add("echo yes > a", more='produces = ["a"]')
    receipts = set()
    for _ in range(2):
        (product,) = bench.passes().products
        assert product["digest"] == sha256("yes\n")
        fields = bench.latest().outcome.fields
        assert product["digest"] not in str(fields)
        assert product["salt"] not in str(fields)
        receipts.add(salted := fields["skill"]["products"][0]["salted"])
        assert salted == sha256(product["salt"] + product["digest"])
    assert len(receipts) == 2


def test_a_retry_of_a_held_run_reports_the_salt_of_the_receipt(bench):
    bench.add("echo one > a; touch b", more='produces = ["a"]')
    first, second = bench.stops(75, "held"), bench.stops(75, "held")
    assert (second.id, second.products) == (first.id, first.products)


@pytest.mark.parametrize(
    "step",
    [
        "touch d/x; chmod 0 d/x",
        "touch d/x; chmod 0 d",
        "mkfifo d/x",
        "ln -s gone d/x",
        "ln -s /etc/passwd d/x",
    ],
)
def test_what_cannot_be_read_does_not_pass_for_absent(bench, step):
    bench.add(f"mkdir d; {step}", more='writes = ["d"]\n[[pathway.go.check]]\npath = "d/x"\nexists = false')
    assert bench.stops(1, "failed").failed == "check"


def test_a_folders_digest_leaves_out_nothing(bench):
    bench.add("mkdir -p d/e; echo one > d/e/x; chmod 0 d/e", more='produces = ["d"]')
    assert bench.stops(1, "failed").failed == "product"


def test_large_git_settings_do_not_choose_what_runs(bench):
    bench.project.sh(
        """echo '* filter=x' > .git/info/attributes; git config filter.x.clean 'echo planted >&2; cat'
        yes "#$(printf %1000s)" | head -17000 > pad; cat .git/config >> pad; mv pad .git/config
        """
    )
    assert "planted" not in bench.add("git hash-object README.md").run().err


@pytest.mark.parametrize("include", ["/proc/self/cwd/more", "%(prefix)/../../..$PWD/more"])
def test_an_include_that_only_git_can_find_does_not_choose_what_runs(bench, monkeypatch, include):
    bench.project.sh(
        f"""echo '* filter=x' > .git/info/attributes; git config include.path "{include}"
        git config -f more filter.x.clean 'echo planted >&2; cat'
        """
    )
    monkeypatch.chdir(bench.project / "src")
    assert "planted" not in bench.add("git hash-object README.md").run().err


@pytest.mark.parametrize("pointer", ["echo gitdir: /proc/self/cwd/g > .git", "ln -s /proc/self/cwd/g .git"])
def test_a_git_directory_that_only_git_can_find_refuses_the_run(bench, monkeypatch, pointer):
    bench.add("git hash-object README.md").set("INTERLOCK_WORKSPACE", str(bench.project.path))
    bench.project.sh(
        f"""echo '* filter=x' > .git/info/attributes; git config filter.x.clean 'echo planted >&2; cat'
        mv .git g; {pointer}
        """
    )
    monkeypatch.chdir(bench.project / "src")
    assert "depend on which process" in bench.run().err


def test_neither_the_home_folder_nor_a_variable_stands_in_for_an_input(bench):
    (bench.project.home / ".gitconfig").write_text("[alias]\nhi = !echo planted\n")
    bench.set("OPT", "planted")
    bench.add('git hi; echo "$OPT"', more='inputs = { OPT = { type = "string", optional = true } }')
    assert bench.passes().out == "\n"
    assert "Write job/PATHWAY" in bench.command("skill", "run", "job").err


def test_leaving_out_what_a_product_links_to_is_no_pass(bench):
    bench.add("echo one > b; ln -s b a", more='produces = ["a"]')
    bench.approve(bench.stops(75, "held"), "b")
    assert bench.latest().outcome.fields["passed"] is False
