"""A stdio server of both eras that logs each line it gets. Its folder's tools.json is its list of tools."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

folder = Path(sys.argv[1])
lock = threading.Lock()
answers, answered = {}, threading.Condition()


def write(data, piece=None):
    data = data if isinstance(data, bytes) else json.dumps({"jsonrpc": "2.0", **data}).encode()
    data += b"\n"
    with lock:
        for start in range(0, len(data), piece or len(data)):
            sys.stdout.buffer.write(data[start : start + (piece or len(data))])
            sys.stdout.buffer.flush()


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def call(id, name, args, params):
    """The arguments say what to do, so that the tool's name is free for the policy."""
    for value in args.get("progress", ()):
        token = params["_meta"]["progressToken"]
        write({"method": "notifications/progress", "params": {"progressToken": token, "progress": value}})
    for line in args.get("say", ()):
        write(line.encode())
    if "ask" in args:
        write({"id": id, "method": args["ask"], "params": {}})
        with answered:
            answered.wait_for(lambda: id in answers)
        return text(json.dumps(answers.pop(id)))
    if "need" in args and "inputResponses" not in params:
        wanted = {method: {"method": method, "params": {}} for method in args["need"]}
        return {"resultType": "input_required", "inputRequests": wanted, "requestState": "opaque"}
    if "characters" in args:
        reply = {"result": text("é€" * (args["characters"] // 2)), "jsonrpc": "2.0", "id": id}
        return write(json.dumps(reply, ensure_ascii=False).encode(), piece=70_001)
    if "raw" in args:
        return write(args["raw"].encode())
    if "exit" in args:
        os._exit(args["exit"])
    time.sleep(args.get("sleep", 0))
    return args.get("result", text(f"ran {name}"))


def answer(message):
    method, params, id = message["method"], message.get("params", {}), message["id"]
    if method == "initialize":
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    elif method == "tools/list":
        tools, start = json.loads((folder / "tools.json").read_text()), int(params.get("cursor", 0))
        if "silent" in tools:
            return
        if "failing" in tools:
            write({"id": id, "error": {"code": -32603, "message": "Not now"}})
            return
        if "changing" in tools and start:
            write({"method": "notifications/tools/list_changed"})
        result = {"tools": tools[start : start + 3]}
        result |= {"nextCursor": str(start + 3)} if tools[start + 3 :] else {}
        if "_meta" in params:
            result |= {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "public"}
    elif method == "tools/call":
        result = call(id, params["name"], params.get("arguments", {}), params)
    elif method == "subscriptions/listen":
        meta = {"io.modelcontextprotocol/subscriptionId": id}
        result = write({"method": "notifications/subscriptions/acknowledged", "params": {"_meta": meta}})
        if "brief" in params:
            write({"method": "notifications/cancelled", "params": {"requestId": id}})
    elif method == "server/discover":
        result = write({"id": id, "error": {"code": -32601, "message": "Unknown"}})
    else:
        result = params.get("result", {})
    if result is not None:
        write({"id": id, "result": result})


(folder / "pid").write_text(str(os.getpid()))
if "stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "chatty" in sys.argv:
    write(b"inventory mock is up\n")
with open(folder / "got.jsonl", "ab", buffering=0) as log:
    for line in sys.stdin.buffer:
        log.write(line)
        message = json.loads(line)
        if "method" not in message:
            with answered:
                answers[message["id"]] = message
                answered.notify_all()
        elif "id" in message:
            threading.Thread(target=answer, args=(message,), daemon=True).start()
if "stubborn" in sys.argv:
    time.sleep(60)
