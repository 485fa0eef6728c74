"""A stand-in for Stripe on loopback, written from Stripe's documentation of API v1."""

import hmac
import itertools
import json
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from money_lab import opened

from interlock.gate.access import secrets
from interlock.gate.outbox import waking

KEY = "sk_test_" + "standin0" * 4
SIGNING_SECRET = "whsec_" + "standin1" * 4
SETTINGS = 'stripe_key = "stripe-key"\nstripe_webhook = "stripe-webhook"\n'
_PARAMETERS = {
    "payment_intents": {"currency", "confirm", "customer", "payment_method", "off_session", "return_url"}
    | {"description", "allowed_payment_method_types"},
    "transfers": {"currency", "destination", "description"},
    "refunds": {"payment_intent"},
}
_STATUS_OF_CARD = {
    "pm_card_visa": "succeeded",
    "pm_card_slow": "processing",
    "pm_card_threeDSecure2Required": "requires_action",
    "pm_card_chargeDeclined": "requires_payment_method",
}


def error(status, message, type="invalid_request_error", **more):
    return status, {"error": {"type": type, "message": message, **more}}


class StandIn(ThreadingHTTPServer):
    """Each POST takes the next of `faults`:

    `drop` hangs up before it acts, `lose` after, and `stall` acts and never answers. `500` stores a server
    error under the key, and `500-done` does so after acting. `garble` acts and answers in HTML. A number is
    a status from in front of the idempotency layer.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock, self.ended, self._numbers = threading.RLock(), threading.Event(), itertools.count()
        self.objects = {name: {} for name in (*_PARAMETERS, "disputes")}
        self.keys, self.faults, self.requests, self.escapes = {}, [], [], []
        self.available, self.refund_status, self.page, self.key = 10**9, "succeeded", 100, KEY
        self.on_request = lambda method, path: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        self.shutdown()
        self.server_close()
        assert not self.escapes

    def secrets(self):
        """As the proxy too, it stops any process of the home that would call another host."""
        return {
            "stripe-key": KEY,
            "stripe-webhook": SIGNING_SECRET,
            "stripe-address": self.url,
            "stripe-proxy": self.url,
        }

    def confine(self, monkeypatch):
        """In this process, Python can then look up no address but the stand-in's."""
        look_up = socket.getaddrinfo

        def only_here(host, port, *rest, **named):
            if (host, port) != self.server_address:
                self.escapes.append((host, port))
                raise socket.gaierror("only the stand-in may be called")
            return look_up(host, port, *rest, **named)

        monkeypatch.setattr(socket, "getaddrinfo", only_here)

    def all(self, name):
        return list(self.objects[name].values())

    def posts(self):
        return [each for each in self.requests if each["method"] == "POST"]

    def add(self, name, prefix, **fields):
        id = f"{prefix}_{next(self._numbers):06}Standin"
        made = {"id": id, "object": name[:-1], "created": int(time.time()), "metadata": {}, **fields}
        self.objects[name][id] = made
        return made

    def succeed(self, intent):
        intent.update(status="succeeded", amount_received=intent["amount"], next_action=None)

    def refund(self, intent, amount, **more):
        about = {"payment_intent": intent["id"], "currency": intent["currency"]}
        return self.add("refunds", "re", amount=amount, status=self.refund_status, **about, **more)

    def dispute(self, intent, status="needs_response"):
        money = {"amount": intent["amount"], "currency": intent["currency"]}
        taken = [] if status.startswith("warning") else [{**money, "amount": -intent["amount"]}]
        return self.add(
            "disputes", "du", status=status, payment_intent=intent["id"], balance_transactions=taken, **money
        )

    def win(self, dispute):
        dispute["status"] = "won"
        dispute["balance_transactions"].append({key: dispute[key] for key in ("amount", "currency")})

    def event(self, about, *, secret=SIGNING_SECRET, age=0, **more):
        """The body and the signature of a webhook, with the object as it is now."""
        event = {"id": f"evt_{next(self._numbers)}", "object": "event", "livemode": False, **more}
        body = json.dumps({"type": f"{about['object']}.updated", "data": {"object": about}, **event}).encode()
        second = int(time.time()) - age
        mark = hmac.digest(secret.encode(), b"%d.%s" % (second, body), "sha256").hex()
        return body, f"t={second},v1={mark},v0={'0' * 64}"

    def read(self, name, id, query):
        if id:
            found = self.objects[name].get(id)
            return (200, found) if found else error(404, f"No such object: '{id}'", code="resource_missing")
        listed = [each for each in self.all(name)[::-1] if each["created"] >= int(query["created[gte]"])]
        if after := query.get("starting_after"):
            listed = listed[[each["id"] for each in listed].index(after) + 1 :]
        most = min(int(query.get("limit", 10)), self.page)
        return 200, {"object": "list", "data": listed[:most], "has_more": len(listed) > most}

    def write(self, name, key, form, fault):
        """The answer, and whether it is replayed. What fails validation is not stored."""
        if key in self.keys:
            if self.keys[key][0] != (name, form):
                return error(400, "This key was used with other parameters.", "idempotency_error"), False
            return json.loads(self.keys[key][1]), True
        for each in {field.partition("[")[0] for field in form} - {"amount", "metadata", *_PARAMETERS[name]}:
            return error(400, f"Received unknown parameter: {each}", code="parameter_unknown"), False
        amount, currency = int(form["amount"]), form.get("currency")
        step = {"isk": 100, "kwd": 10, "bhd": 10, "jod": 10, "omr": 10, "tnd": 10}.get(currency, 1)
        if amount % step or not 0 < amount < 10**12:
            return error(400, "Invalid amount.", code="parameter_invalid_integer"), False
        metadata = {field[9:-1]: value for field, value in form.items() if field.startswith("metadata[")}
        answer = None if fault == "500" else getattr(self, f"_{name}")(form, amount, metadata)
        if fault in ("500", "500-done"):
            answer = error(500, "An unknown error occurred.", "api_error")
        self.keys[key] = (name, form), json.dumps(answer)
        return answer, False

    def _payment_intents(self, form, amount, metadata):
        if amount < 50:
            return error(400, "Amount must be at least $0.50 usd", code="amount_too_small")
        if (status := _STATUS_OF_CARD.get(form["payment_method"])) is None:
            return error(400, "No such PaymentMethod", code="resource_missing")
        fields = {"amount": amount, "currency": form["currency"], "metadata": metadata}
        intent = self.add("payment_intents", "pi", status=status, amount_received=0, **fields)
        code = "card_declined"
        if status == "succeeded":
            self.succeed(intent)
        elif status == "requires_action" and form.get("off_session") == "true":
            intent["status"], code = "requires_payment_method", "authentication_required"
        elif status == "requires_action":
            intent["next_action"] = {"redirect_to_url": {"url": f"{self.url}/3ds?client_secret=hush"}}
        if intent["status"] == "requires_payment_method":
            return error(402, "Your card was declined.", "card_error", code=code, payment_intent=intent)
        return 200, intent

    def _transfers(self, form, amount, metadata):
        if amount > self.available:
            return error(400, "You have insufficient available funds.", code="balance_insufficient")
        self.available -= amount
        fields = {"amount": amount, "currency": form["currency"], "destination": form["destination"]}
        return 200, self.add("transfers", "tr", amount_reversed=0, metadata=metadata, **fields)

    def _refunds(self, form, amount, metadata):
        intent = self.objects["payment_intents"][form["payment_intent"]]
        earlier = [each for each in self.all("refunds") if each["payment_intent"] == intent["id"]]
        if amount + sum(each["amount"] for each in earlier if each["status"] != "failed") > intent["amount"]:
            return error(400, "Refund amount is greater than unrefunded amount on charge")
        return 200, self.refund(intent, amount, metadata=metadata)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.escapes.append(self.path)
        self.send_error(403)

    def do_GET(self):
        stand_in, url = self.server, urlsplit(self.path)
        name, _, id = url.path.removeprefix("/v1/").partition("/")
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("content-length", 0))).decode()))
        stand_in.on_request(self.command, url.path)
        with stand_in.lock:
            stand_in.requests.append({"method": self.command, "form": form, "headers": self.headers})
            fault = stand_in.faults.pop(0) if stand_in.faults and self.command == "POST" else None
            replayed = False
            if (given := self.headers["authorization"].removeprefix("Bearer ")) != stand_in.key:
                status, answer = error(401, f"Invalid API Key provided: {given[:8]}****{given[-4:]}")
            elif isinstance(fault, int):
                status, answer = error(fault, "Not now.")
            elif fault == "drop":
                return
            elif self.command == "GET":
                status, answer = stand_in.read(name, id, dict(parse_qsl(url.query)))
            else:
                (status, answer), replayed = stand_in.write(
                    name, self.headers["idempotency-key"], form, fault
                )
            body = b"<html>" if fault == "garble" else json.dumps(answer).encode()
        if fault == "stall":
            stand_in.ended.wait(60)
        if fault in ("lose", "stall"):
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if replayed:
            self.send_header("idempotent-replayed", "true")
        if status == 500:
            self.send_header("stripe-should-retry", "false")
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def do_POST(self):
        self.do_GET()


def set_up(project, stand_in):
    """Point a project's home at the stand-in, before its policy names a key."""
    home, place = opened(project)
    for name, value in stand_in.secrets().items():
        secrets.set_secret(home, place, name, value.encode())
    project.policy(f"[money]\n{SETTINGS}")
    waking.mute(home.path)
    return opened(project)
