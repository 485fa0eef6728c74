"""Gemini CLI's hook calls, and the liberties that it takes with paths."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import ClassVar
from urllib.parse import unquote

from interlock.gate.calls.propose import Touches
from interlock.gate.place import Place
from interlock.hooks import paths, tools
from interlock.hooks.dialects.base import Dialect, Event
from interlock.hooks.payload import Fields
from interlock.model.errors import InterlockError, LimitError

_MOST_MATCHES = 5000
_URL = re.compile(r"(?i)https?:[/\\]*(?:[^\s/\\?#]*@)?[^\s<>\"'`/\\?#]+")
_LEFT_OUT = frozenset((".git", "node_modules"))


def _decoded(path: str) -> str:
    """It reads `%41` as `A`, unless an escape is malformed. Some of its tools do so twice."""
    with suppress(UnicodeError):
        if not re.search("%(?![0-9A-Fa-f]{2})", path):
            once = unquote(path, errors="strict")
            if unquote(once) != once:
                raise InterlockError(f"{path} is percent-encoded twice", hint="Give the path as it is.")
            return once
    return path


def _of_a_file(tool: tools.Tool) -> tools.Tool:
    def use(given: Fields, place: Place) -> tools.Use:
        path = given.need(str, "file_path")
        # The `@` with which people mention a file goes, unless a file or folder has it in its name.
        first = path.partition("/")[0]
        if first.startswith("@") and not os.path.exists(f"{place.cwd}/{path if first == '@' else first}"):
            path = path[1:].lstrip("/\\")
        return tool(Fields(given.values | {"file_path": _decoded(path)}), place)

    return use


def _replace(given: Fields, place: Place) -> tools.Use:
    """For a relative path that is not there, it would edit any file whose path ends so."""
    path = given.need(str, "file_path")
    if given.get(str, "old_string") and not (os.path.isabs(path) or os.path.exists(f"{place.cwd}/{path}")):
        raise InterlockError(f"there is no {path} in {place.cwd}", hint="Give the file's absolute path.")
    return tools.edit(given, place)


def _search(given: Fields, place: Place) -> tools.Use:
    folder = given.get(str, "dir_path")
    return tools.search(Fields(given.values | {"dir_path": _decoded(folder)}) if folder else given, place)


def _fetch(given: Fields, place: Place) -> tools.Use:
    """A setting decides whether it takes `url`, or the addresses in `prompt`."""
    url = given.get(str, "url")
    prompt = given.get(str, "prompt") or "" if url else given.need(str, "prompt")
    urls = filter(None, (url, *(each.rstrip(".,;:!)") for each in _URL.findall(prompt))))
    return tools.Use(args=given.values, touches=Touches(hosts=sorted(set(map(paths.host_in, urls)))))


def _read_many(given: Fields, place: Place) -> tools.Use:
    given.need(list, "include")
    left_out = frozenset() if given.get(bool, "useDefaultExcludes") is False else _LEFT_OUT
    found: dict[str, None] = {}
    for written in given.texts("include"):
        pattern = written.replace("\\", "/").removeprefix(f"{place.cwd}/")
        for path in _matches(pattern, place):
            if left_out.isdisjoint(path.split("/")):
                found[path] = None
            if len(found) > _MOST_MATCHES:
                raise LimitError(
                    f"this reads more than {_MOST_MATCHES:,} files", hint="Use a narrower pattern."
                )
    return tools.Use(args=given.values, touches=Touches(reads=[paths.resolve(path, place) for path in found]))


def _matches(pattern: str, place: Place) -> Iterator[str]:
    """One that matches nothing here may be a file's very name, or match in another of the host's folders."""
    for each in paths.alternatives(pattern):
        matches = glob.iglob(_in_any_case(each), root_dir=place.cwd, recursive=True, include_hidden=True)
        yield next(matches, each)
        yield from matches


def _in_any_case(pattern: str) -> str:
    def both(found: re.Match[str]) -> str:
        letters = found[1] or found[0]
        return f"[{letters}{letters.swapcase()}]"

    return re.sub(r"\[([^\]]+)\]|[A-Za-z]", both, pattern)


class Gemini(Dialect):
    name = "gemini"
    events: ClassVar[Mapping[str, Event]] = {"BeforeTool": "before", "AfterTool": "succeeded"}
    own_tools = tools.table(
        {
            tools.shell: "run_shell_command",
            _of_a_file(tools.read): "read_file",
            _read_many: "read_many_files",
            _search: "grep_search search_file_content",
            tools.listing: "glob list_directory",
            _of_a_file(tools.write): "write_file",
            _of_a_file(_replace): "replace",
            tools.resource: "read_mcp_resource",
            _fetch: "web_fetch",
            tools.harmless: """
                activate_skill ask_user cli_help codebase_investigator complete_task enter_plan_mode
                exit_plan_mode generalist get_internal_docs google_web_search invoke_agent
                list_background_processes list_mcp_resources read_background_output
                tracker_add_dependency tracker_create_task tracker_get_task tracker_list_tasks
                tracker_update_task tracker_visualize update_topic write_todos
            """,
        }
    )

    def went_wrong(self, payload: Fields) -> bool:
        return bool(payload.inner("tool_response").values.get("error"))

    def stated_server(self, payload: Fields) -> str | None:
        return payload.inner("mcp_context").get(str, "server_name")

    def split(self, name: str, payload: Fields) -> tuple[str | None, str]:
        if payload.get(dict, "mcp_context") is None:
            return None, name
        context = payload.inner("mcp_context")
        return context.need(str, "server_name"), context.need(str, "tool_name")

    def project(self, payload: Fields, environment: Mapping[str, str]) -> str | None:
        return environment.get("GEMINI_PROJECT_DIR")
