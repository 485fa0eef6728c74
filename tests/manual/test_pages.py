"""Holds every page against the product: its links, and its command lines, run or not."""

import re
import runpy
import shlex
from urllib.parse import unquote, urlsplit

import click
import pytest
from manual.pages import PAGES, ROOT, anchors, blocks, links, name_of, simple_commands, spans

from interlock.cli.app import app

every_page = pytest.mark.parametrize("page", PAGES, ids=name_of)
SHIPPED = sorted(ROOT.glob("src/interlock/**/*.md"))
"""What agents read."""


@every_page
def test_links_resolve(page):
    broken = []
    for link in links(page):
        url = urlsplit(link)
        if not url.scheme:
            target = page.parent / unquote(url.path) if url.path else page
            if not target.exists() or (url.fragment and url.fragment not in anchors(target.resolve())):
                broken.append(link)
    assert not broken


def test_the_contents_list_every_page():
    assert {page.name for page in ROOT.glob("docs/*.md")} - set(links(ROOT / "docs/README.md")) == {
        "README.md"
    }


def test_the_chart_shows_every_row_of_its_table():
    chart = runpy.run_path(ROOT / "benchmarks/chart.py")
    table = (ROOT / "docs/performance.md").read_text(encoding="utf-8").split("\n## ")[1].split("\n### ")[0]
    assert len(list(chart["rows"]())) == table.count("\n| ") - 1 > 0
    assert chart["CHART"].read_text(encoding="utf-8") == chart["draw"]()


def command_lines(page):
    for language, text, _ in blocks(page):
        if language == "console":
            text = "\n".join(re.findall(r"^\$ ((?:.*\\\n)*.*)", text, re.MULTILINE))
        elif language == "text" and text.startswith("interlock "):
            # A synopsis is no command, but its options must exist.
            name = text.split()[1]
            yield from ([name, option, "x", "x"] for option in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))
            continue
        elif language not in ("sh", ""):
            continue
        text = re.sub(r"(?<= )\[([-A-Z][^]]*)\]", lambda part: part[1].split(" or ")[0], text)
        for words in simple_commands(text):
            # Also behind `docker compose exec`, in a line of a crontab, or through a page's own function.
            if words[0] in ("as_gateway", "as_node"):
                words[0] = "interlock"
            if words[0] in ("interlock", "docker", "0"):
                start = next((n for n, word in enumerate(words) if word.split("/")[-1] == "interlock"), None)
                if start is not None:
                    yield shlex.split(" ".join(words[start + 1 :]))


def parse(words):
    """Checks commands, options, choices and the number of arguments, but opens no file and runs nothing."""
    command, context = app, None
    while True:
        context = click.Context(command, parent=context, **command.context_settings)
        values, words, _ = command.make_parser(context).parse_args(list(words))
        for parameter in command.params:
            value = values.get(parameter.name)
            given = isinstance(value, str | list | tuple) and len(value) > 0
            if parameter.required and not given:
                raise click.MissingParameter(ctx=context, param=parameter)
            if given and isinstance(parameter.type, click.Choice):
                parameter.type_cast_value(context, value)
        if not words:
            return
        if not isinstance(command, click.Group):
            raise click.UsageError(f"Too many arguments: {words}")
        _, command, words = command.resolve_command(context, words)


@pytest.mark.slow
@pytest.mark.parametrize("page", [*PAGES, *SHIPPED], ids=name_of)
def test_command_lines_parse(page):
    faults = []
    for words in command_lines(page):
        try:
            parse(words)
        except click.UsageError as error:
            faults.append(f"{shlex.join(words)}: {error.format_message()}")
    assert not faults


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["aprove 9f2c", "approve 9f2c --yes", "show", "show a b", "skill ad x", "install emacs", "log -n"]
)
def test_a_wrong_command_line_is_noticed(line):
    with pytest.raises(click.UsageError):
        parse(line.split())


def unknown_in(span):
    """The first command or option of a mention, such as `interlock ledger verify --key`, that does not exist."""
    command, words = app, re.findall(r"""'[^']*'|"[^"]*"|[^][\s|()]+""", span.partition(" -- ")[0])[1:]
    while isinstance(command, click.Group) and words and re.fullmatch("[a-z][a-z-]*", words[0]):
        if (command := command.get_command(None, name := words.pop(0))) is None:
            return name
    known = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
    return next((word for word in words if re.match("--.", word) and word.split("=")[0] not in known), None)


@pytest.mark.slow
def test_commands_and_options_that_the_prose_mentions_exist():
    assert [unknown_in(f"interlock {each}") for each in ("ledger verfy", "log --nope")] == ["verfy", "--nope"]
    mentions = [
        (name_of(page), span)
        for page in (*PAGES, *SHIPPED)
        for span in spans(page)
        if re.match(r"interlock (?!\w+ v1$)", span)
    ]
    assert len(mentions) > 100
    assert not [(page, span) for page, span in mentions if unknown_in(span)]
