"""What approvers hold: a passkey in software, written from the WebAuthn specification, and a key file."""

import base64
import hashlib
import json
import os

import msgspec
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from interlock.gate import approvals, keys
from interlock.gate.approvals import review
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.keys import files
from interlock.gate.place import Place
from interlock.model.proposal import Proposal

ORIGIN = "http://localhost:8642"
PRESENT, VERIFIED, HAS_CREDENTIAL = 0x01, 0x04, 0x40
POLICY = """
[[rule]]
id = "signed"
verdict = "ask"
tool = "signed"
signature = true

[[rule]]
id = "touched"
verdict = "ask"
tool = "touched"
passkey = true

[[rule]]
id = "pair"
verdict = "ask"
tool = "pair"
signature = true
approvers = ["ann", "bob"]
quorum = 2
"""


def url64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Authenticator:
    def __init__(self, origin=ORIGIN, step=0):
        self.origin, self.step, self.counter = origin, step, 0
        self.key, self.id = ec.generate_private_key(ec.SECP256R1()), os.urandom(20)
        self.handle, self.encoding = None, "utf-8"

    def _data(self, ceremony, challenge, flags, rp="localhost", **client):
        self.counter += self.step
        said = {"type": ceremony, "challenge": challenge, "origin": self.origin, **client}
        head = hashlib.sha256(rp.encode()).digest() + bytes([flags]) + self.counter.to_bytes(4)
        return json.dumps(said).encode(self.encoding), head

    def _credential(self, **response):
        response = {name: url64(value) for name, value in response.items()}
        return {"id": url64(self.id), "rawId": url64(self.id), "type": "public-key", "response": response}

    def create(self, options, flags=PRESENT | VERIFIED, **how):
        client, head = self._data("webauthn.create", options["challenge"], flags | HAS_CREDENTIAL, **how)
        self.handle = options.get("user", {}).get("id")
        point = self.key.public_key().public_numbers()
        cose = b"\xa5\x01\x02\x03\x26\x20\x01\x21\x58\x20%b\x22\x58\x20%b" % (
            point.x.to_bytes(32),
            point.y.to_bytes(32),
        )
        data = head + bytes(16) + len(self.id).to_bytes(2) + self.id + cose
        attestation = b"\xa3\x63fmt\x64none\x67attStmt\xa0\x68authData\x59" + len(data).to_bytes(2) + data
        return self._credential(clientDataJSON=client, attestationObject=attestation)

    def get(self, statement, flags=PRESENT | VERIFIED, ceremony="webauthn.get", **how):
        challenge = url64(hashlib.sha256(statement.encode()).digest())
        client, head = self._data(ceremony, challenge, flags, **how)
        signature = self.key.sign(head + hashlib.sha256(client).digest(), ec.ECDSA(hashes.SHA256()))
        credential = self._credential(clientDataJSON=client, authenticatorData=head, signature=signature)
        credential["response"]["userHandle"] = self.handle
        return {"statement": statement, "credential": credential}

    def sign(self, statement, **how):
        return msgspec.convert(self.get(statement, **how), keys.Assertion)


class KeyFile:
    def __init__(self, path):
        self.path, self.blob = str(path), files.create(str(path), "test")

    def sign(self, statement):
        return keys.Signature(statement, files.SigningKey(self.path).sign(statement))


class Desk:
    """A home, used in this process."""

    def __init__(self, project):
        project.policy(POLICY)
        self.project, self.place = project, Place.of(str(project.path), project.env)
        self.home = Home.of(self.place)

    def invite(self, name, origin=ORIGIN):
        secret = keys.invite(self.home, self.place, name, origin).partition("#enrol=")[2]
        return secret, keys.enrolment_options(self.home, origin, secret)[1]

    def enrol(self, name, kind="passkey", origin=ORIGIN, **how):
        if kind == "passkey":
            device, (secret, options) = Authenticator(origin, **how), self.invite(name, origin)
            device.enrolled = keys.enrol(self.home, origin, secret, device.create(options))
        else:
            device = KeyFile(self.project.root / os.urandom(4).hex())
            device.enrolled = keys.add(self.home, self.place, name, device.blob)
        return device

    def ask(self, tool="signed"):
        answer = Door(self.place, "bot").propose(Proposal(tool=tool, args={"n": os.urandom(3).hex("-")}))
        assert answer.verdict == "ask"
        return answer.id

    def ballot(self, id):
        return approvals.state_of(self.home, self.home.find(id), place=self.place)

    def statement(self, id, name, **changes):
        text = keys.statement(self.home, id, name, self.ballot(id).subject)
        return json.dumps(json.loads(text) | changes, separators=(",", ":"), sort_keys=True)

    def approve(self, id, proof, **options):
        return self.spend(id, keys.verify(self.home, id, proof), **options)

    def spend(self, id, evidence, **options):
        confirm = self.ballot(id).confirm
        return review.approve(self.home, self.place, id, evidence=evidence, confirm=confirm, **options)

    def state(self, id):
        return self.home.find(id).state
