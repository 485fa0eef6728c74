import pytest
from harness import Project, make_removable
from inbox.desk import Desk

from interlock.formats.secrets import scrub
from interlock.gate import admit, inbox
from interlock.gate.actions import MovedOnError
from interlock.gate.approvals import review
from interlock.gate.calls.propose import Touches, propose
from interlock.gate.reading import listing
from interlock.model.errors import UnknownActionError

TOKEN = "ghp_" + "a1B2" * 9
KEY_LINES = [f"{number:02}" + "Qx7/" * 15 for number in range(20)]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----"])


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    project = Project(root := tmp_path_factory.mktemp("stage"))
    (project / "fixture.txt").write_text(f"{PEM}\nlast\n")
    project.sh(
        """
        git init -q -b main; mkdir src work; seq 100 > src/numbers; echo run > tool; ln -s tool link
        printf 'A=1\\nB=2\\n' > prod.env; git add -A; git commit -qm First; git branch old
        mkdir work/deep; echo 'only copy' > work/deep/idea.md
        """
    )
    held = project.held(
        f"""
        rm -r work; sed -i -e 5d -e '60s/$/!/' src/numbers; chmod +x tool; ln -sfn /etc/passwd link
        echo 'key = "{TOKEN}"' > conf.py; head -c 9 /dev/zero > blob; yes | head -c 3000000 > big
        echo C=3 >> prod.env; sed -i -e 's/^10Q/10R/' -e 's/last/run(it)/' fixture.txt; printf x > $'\\xff'
        mkdir -p node_modules/a; echo x > node_modules/a/i.js; git branch -qd old; git tag v1
        """
    )
    yield Desk(project), held.id
    make_removable(root)


def test_a_held_stage_says_what_is_lost_and_what_a_yes_covers(stage):
    desk, id = stage
    item = desk.item(id)
    assert (item.kind, item.pending, item.undo, item.exit_code) == ("stage", True, "yes", 0)
    assert (item.counts.lost, item.counts.deleted, item.subject) == (1, 1, item.ballot.subject)
    reasons = {reason.rule: [effect.text for effect in reason.effects] for reason in item.reasons}
    assert reasons["uncommitted-work"] == ["deletes work/deep/idea.md, which git cannot bring back"]
    assert TOKEN not in repr(item)
    assert "shown as [redacted]" in item.caveats[0]


def test_the_tree_has_lost_work_first_and_counts_that_add_up(stage):
    desk, id = stage
    top, item = inbox.tree(desk.home, desk.row(id)), desk.item(id)
    names = [node.name for node in top.entries]
    assert (names[0], set(names[-2:])) == ("work", {".git", "node_modules"})
    for name in ("created", "modified", "deleted", "lost"):
        assert getattr(top.counts, name) == getattr(item.counts, name)
        assert getattr(top.counts, name) == sum(getattr(node.counts, name) for node in top.entries)
    (deep,) = inbox.tree(desk.home, desk.row(id), top.entries[0].key).entries
    (idea,) = inbox.tree(desk.home, desk.row(id), deep.key).entries
    assert (idea.path, idea.lost, idea.rules) == ("work/deep/idea.md", True, ["uncommitted-work"])
    assert next(iter(desk.files(id))) == idea.path
    moves = [(move.name, move.old is None, move.new is None) for move in top.refs]
    assert moves == [("refs/heads/old", False, True), ("refs/tags/v1", True, False)]


def test_pages_of_a_folder_and_of_a_diff_add_up_to_the_whole(stage):
    desk, id = stage
    entries, lines, offset = [], [], 0
    while offset is not None:
        page = inbox.tree(desk.home, desk.row(id), "", offset, 5)
        entries, offset = entries + page.entries, page.next
    assert entries == inbox.tree(desk.home, desk.row(id)).entries
    offset = 0
    while offset is not None:
        page = desk.diff(id, "src/numbers", offset, 4)
        lines, offset = lines + [line for hunk in page.hunks for line in hunk.lines], page.next
    assert lines == [line for hunk in desk.diff(id, "src/numbers").hunks for line in hunk.lines]
    changed = [(line.sign, line.old, line.new, line.text) for line in lines if line.sign != " "]
    assert changed == [("-", 5, None, "5"), ("-", 60, None, "60"), ("+", None, 59, "60!")]
    assert (page.added, page.removed, page.masked) == (1, 2, False)


@pytest.mark.parametrize(
    ("path", "content", "note"),
    [
        ("blob", "binary", "binary: 0 bytes before, 9 after"),
        ("big", "too-large", "too large to show: 0 bytes before, 3,000,000 after"),
        ("tool", "same", "file 644 becomes file 755"),
        ("link", "text", "link to another target"),
    ],
)
def test_what_hunks_cannot_show_is_said(stage, path, content, note):
    page = stage[0].diff(stage[1], path)
    assert (page.content, page.notes) == (content, [note])


@pytest.mark.parametrize(
    ("path", "secret"), [("conf.py", TOKEN), ("prod.env", "C=3"), ("fixture.txt", "Qx7/")]
)
def test_secrets_are_masked_and_the_diff_says_so(stage, path, secret):
    page = stage[0].diff(stage[1], path)
    assert secret not in repr(page.hunks)
    assert page.masked
    assert "--reveal" in page.notes[-1]


def test_a_secret_of_many_lines_shifts_no_line_after_it(stage):
    last = stage[0].diff(stage[1], "fixture.txt").hunks[-1].lines[-1]
    assert (last.sign, last.new, last.text) == ("+", 23, "run(it)")


def test_every_path_that_is_offered_can_be_left_out(stage):
    desk, id = stage
    top, shown = inbox.tree(desk.home, desk.row(id)), desk.item(id).subject
    offered = [one.leave_out for one in (*top.entries, *top.refs, *desk.files(id).values()) if one.leave_out]
    assert inbox.terms(desk.home, desk.place, desk.row(id), shown, offered).subject != shown
    with pytest.raises(MovedOnError):
        inbox.terms(desk.home, desk.place, desk.row(id), "0" * 64, offered)


def test_a_key_reads_only_what_the_stage_changes(stage):
    desk, id = stage
    assert desk.diff(id, "\udcff").hunks[0].lines[0].text == "x"
    with pytest.raises(UnknownActionError):
        inbox.file_diff(desk.home, desk.row(id), str(desk.policy))


def test_a_landed_action_is_shown_too(project):
    desk, id = Desk(project), project.held("rm -r notes").id
    assert desk.files(id)["notes/todo.md"].lost
    review.approve(desk.home, desk.place, id)
    item = desk.item(id)
    assert (item.state, item.pending, item.subject, item.undo) == ("committed", False, None, "yes")
    assert [reply.answer for reply in item.answers] == ["approval"]
    assert desk.diff(id, "notes/todo.md").hunks[0].lines[0].text == "call the bank"


def test_a_call_has_its_arguments_user_and_risk(folder):
    desk = Desk(folder)
    item = desk.item(desk.ask(tool="refund", server="shop", user="u7", args={"cents": 900}))
    assert (item.kind, item.tool, item.server, item.user) == ("call", "refund", "shop", "u7")
    assert (item.arguments, item.risk, item.undo) == ('{\n  "cents": 900\n}', "high", "no")
    assert (item.caveats, item.has_files, item.blocked) == ([], False, None)
    admit.set_halted(desk.home, desk.place, halted=True)
    assert "halted" in desk.item(item.id).blocked


def test_text_that_is_cut_short_says_so(folder):
    desk = Desk(folder)
    item = desk.item(desk.ask(tool="post", args={"text": "word " * 50_000}))
    assert "cut short by 50,016 characters" in item.caveats[0]
    assert item.headline.endswith("…")


def test_a_hosts_edit_says_that_its_text_is_not_shown(project):
    desk, touches = Desk(project), Touches(writes={".env": b"A=1"})
    item = desk.item(propose(desk.home, desk.place, "bot", tool="Write", touches=touches).id)
    assert (item.pending, item.undo, item.has_files) == (True, "yes", False)
    assert "only a digest" in item.caveats[0]


def test_effects_that_no_rule_stopped_are_listed_too(folder):
    desk = Desk(folder)
    item = desk.item(desk.ask("make deploy; curl https://example.com/x"))
    assert any("example.com" in effect.text for effect in item.besides)


def test_the_list_is_paged_oldest_first(folder):
    desk = Desk(folder)
    ids = [desk.ask(tool="search", args={"page": number}) for number in range(5)]
    review.reject(desk.home, ids.pop(1))
    first = inbox.items(desk.home, limit=3)
    rest = inbox.items(desk.home, first.next, 3)
    assert ([line.id for line in first.items + rest.items], first.total, rest.next) == (ids, 4, None)


def test_a_new_home_has_an_empty_ledger(folder):
    assert listing.ledger_size(Desk(folder).home) == 0


def test_the_word_after_a_private_key_is_no_part_of_it():
    scrubbed = scrub(f"{PEM}\n{PEM}\ndeploy\n")
    assert scrubbed.endswith("-----END PRIVATE KEY-----\ndeploy\n")
    assert not any(line in scrubbed for line in KEY_LINES)
