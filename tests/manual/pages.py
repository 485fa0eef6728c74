"""Reads the manual's pages: their code blocks, shell commands, links and headings."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tree_sitter
import tree_sitter_bash
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"])
FOLLOWED = [ROOT / "README.md", *sorted(ROOT.glob("docs/guide-*.md"))]
BASH = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def name_of(page):
    return str(page.relative_to(ROOT))


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


class Block(NamedTuple):
    language: str
    text: str
    before: str
    """The paragraph before it."""


def blocks(page):
    before = ""
    for token in tokens(page):
        if token.type == "inline":
            before = token.content
        elif token.type == "fence":
            yield Block(token.info, token.content, before)
            before = ""


def spans(page):
    """The code within its sentences and tables."""
    return [
        child.content
        for token in tokens(page)
        for child in token.children or ()
        if child.type == "code_inline"
    ]


def links(page):
    for token in tokens(page):
        for child in token.children or ():
            if child.type in ("link_open", "image"):
                yield child.attrs.get("href") or child.attrs["src"]


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    seen = Counter()
    for index, token in enumerate(tokens(page)):
        if token.type == "heading_open":
            text = "".join(child.content for child in tokens(page)[index + 1].children)
            name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def typed(script):
    """What a reader types before each Enter, and the comment beside it."""
    for line in script.replace("\\\n", "").splitlines():
        command, _, comment = line.partition("  # ")
        if command.strip() and not command.startswith("#"):
            yield command.strip(), comment.strip()


def simple_commands(script):
    """The words of each simple command, with their quotes, wherever it is nested."""
    nodes = [BASH.parse(script.encode()).root_node]
    while nodes:
        node = nodes.pop()
        nodes += node.children
        if node.type == "command":
            words = [node.child_by_field_name("name"), *node.children_by_field_name("argument")]
            yield [word.text.decode() for word in words]
