"""Network clients whose files and hosts a table cannot tell apart."""

import posixpath
import re

from interlock.effects.shell.addresses import host_of, is_local
from interlock.effects.shell.call import Call
from interlock.effects.shell.values import EMPTY, Value

_SEARCH_ENGINE = re.compile(r"[^/]*(?://[^/]*)?:9200/(?!.*(?:_doc|_search|_pit))|.*/_all\b")
_REMOTE_PATH = re.compile(r"[\w+.-]+://|[^/:]+:")
_HTTPIE_FILE = re.compile(r"[^=:@]*(?::?=)?@([^;]+)")
_SOCAT_HOST = re.compile(r"(?i)(?:tcp|udp|openssl|ssl|sctp)[46]?(?:-connect|-sendto)?:(.+)")


def _request(call: Call, method: str, urls: list[Value]) -> None:
    for url in urls:
        call.connect(url.text if host_of(url.text) or url.text[:1] != ":" else "localhost")
        deletes = method.upper() == "DELETE"
        if "/_delete_by_query" in url.text or (deletes and _SEARCH_ENGINE.match(url.text)):
            call.cause("database.destroy", url.text)
        elif deletes and (call.has("--unix-socket") or not is_local(url.text)):
            call.cause("remote.destroy", url.text)


def _save(call: Call, url: Value, folder: Value | None, use_name: str = "") -> None:
    name = use_name or posixpath.basename(re.split("[?#]", url.text.partition("://")[2] or url.text)[0])
    # "./" keeps a name that is known only at run time inside the folder.
    call.use("write", Value(posixpath.join(folder.text if folder else ".", name or "index.html")))


def curl(call: Call) -> Value:
    urls, folder = call.operands + call.values("--url"), call.value("--output-dir")
    overridden = call.fits("-H=x-http-method*:*delete")
    _request(call, "DELETE" if overridden else (call.value("-X") or EMPTY).text, urls)
    for url in urls:
        if url.text.lower().startswith("file://"):
            call.use("write" if call.has("-T") else "read", url.derive(url.text[7:]))
        if call.has("-O"):
            _save(call, url, folder)
    for output in call.values("-o"):
        if folder:
            _save(call, output, folder, output.text)
        elif output.text != "-":
            call.use("write", output)
    return call.output()


def wget(call: Call) -> Value:
    _request(call, (call.value("--method") or EMPTY).text, call.operands)
    if not call.has("-O", "--spider"):
        for url in call.operands:
            _save(call, url, call.value("-P"))
    return call.output()


def httpie(call: Call) -> Value:
    words = call.operands
    method = words[0].text if words[1:] and words[0].text.isalpha() else ""
    url, *items = words[bool(method) :] or [EMPTY]
    _request(call, method, [url])
    for item in items:
        if match := _HTTPIE_FILE.match(item.text):
            path = re.sub("^~(?=/)", lambda _: call.shell.context.home, match[1])
            call.use("read", item.derive(path))
    return call.output()


def remote_copy(call: Call) -> Value:
    """`scp`, and the programs that copy to and from buckets. The last operand is the destination."""
    *sources, target = call.operands or [EMPTY]
    for word in call.operands:
        if _REMOTE_PATH.match(word.text):
            call.connect(word.text)
        elif word is not target and word.text != "-":
            call.use("read", word)
    if target.text != "-" and not _REMOTE_PATH.match(target.text):
        is_folder = call.shell.disk.is_folder(posixpath.join(call.state.cwd, target.text))
        for source in sources:
            if is_folder or target.text.endswith("/") or call.fits("-r|--recursive"):
                _save(call, Value(source.text.rpartition(":")[2]), target)
            else:
                call.use("write", target)
    return call.output()


def socket(call: Call) -> Value:
    """`nc` and `socat`, which can hand a program to whoever is at the other end."""
    if call.argv[0] == "socat":
        hosts = [match[1] for word in call.operands if (match := _SOCAT_HOST.match(word.text))]
        serves = call.fits("... exec:*|system:*|shell:*")
        for word in call.operands:
            if match := re.match("(?i)(?:file|g?open):([^,]+)", word.text):
                call.use("read", word.derive(match[1]))
    else:
        hosts = [] if call.has("-l", "-U") else [word.text for word in call.operands[:1]]
        serves = call.has("-e", "-c")
    for host in hosts:
        call.connect(host)
    if serves:
        call.cause("system.persist", "a shell for another machine")
    return call.output()
