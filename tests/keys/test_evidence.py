"""A signed yes covers one thing, from one person, once."""

import json

import pytest
from keys.devices import ORIGIN, PRESENT, VERIFIED, Authenticator, KeyFile
from msgspec.structs import replace

from interlock.gate import keys
from interlock.gate.actions import now_ms
from interlock.gate.approvals import review
from interlock.gate.identity import agents
from interlock.gate.keys import EvidenceError, files, passkeys, proof
from interlock.model.errors import InterlockError, VerificationError


def refused(desk, id, signed, why, **options):
    with pytest.raises(EvidenceError, match=why):
        desk.approve(id, signed, **options)
    assert desk.state(id) == "asked"


def test_a_signed_yes_approves_and_is_recorded(desk, kind):
    device, id = desk.enrol("ann", kind), desk.ask()
    statement = desk.statement(id, "ann")
    assert desk.approve(id, device.sign(statement)).complete
    fields = desk.home.ledger.of_action(id)[-1].fields
    assert (desk.state(id), fields["by"], fields["evidence"]["statement"]) == ("approved", "ann", statement)


def test_it_covers_nothing_else(desk, kind):
    ann, bob = desk.enrol("ann", kind), desk.enrol("bob", kind)
    id, other = desk.ask(), desk.ask()
    for_other = ann.sign(desk.statement(other, "ann"))
    refused(desk, id, for_other, "another action")
    refused(desk, id, replace(for_other, statement=desk.statement(id, "ann")), "challenge|does not match")
    with pytest.raises(EvidenceError, match="another action"):
        desk.spend(id, keys.verify(desk.home, other, for_other))
    for changes, why in [
        ({"subject": desk.ballot(other).subject}, "other content"),
        ({"ledger": "elsewhere"}, "another ledger"),
        ({"expires": now_ms() - 1}, "expired"),
        ({"expires": now_ms() + 3_600_000}, "longer than"),
        ({"purpose": "interlock-approval-v2"}, "not an approval's"),
        ({"more": 1}, "not an approval's"),
    ]:
        refused(desk, id, ann.sign(desk.statement(id, "ann", **changes)), why)
    refused(desk, id, ann.sign(json.dumps(json.loads(desk.statement(id, "ann")))), "canonical")
    refused(desk, id, bob.sign(desk.statement(id, "ann")), "approver 'ann', not for 'bob'")
    refused(desk, id, ann.sign(desk.statement(id, "ann")), "approver 'ann', not for 'bob'", by="bob")
    stranger = Authenticator() if kind == "passkey" else KeyFile(desk.project.root / "stranger")
    refused(desk, id, stranger.sign(desk.statement(id, "ann")), "not enrolled")


def test_it_counts_once(desk, kind):
    ann, _, id = desk.enrol("ann", kind), desk.enrol("bob", kind), desk.ask("pair")
    signed = ann.sign(desk.statement(id, "ann"))
    assert not desk.approve(id, signed).complete
    refused(desk, id, signed, "used before")


def test_a_revoked_key_fails_even_if_it_was_verified_a_moment_ago(desk, kind):
    ann, id = desk.enrol("ann", kind), desk.ask()
    signed = ann.sign(desk.statement(id, "ann"))
    evidence = keys.verify(desk.home, id, signed)
    keys.revoke(desk.home, ann.enrolled.id)
    refused(desk, id, signed, "revoked")
    with pytest.raises(EvidenceError, match="revoked"):
        desk.spend(id, evidence)


def test_a_vote_ends_with_its_key(desk):
    ann, bob, id = desk.enrol("ann"), desk.enrol("bob"), desk.ask("pair")
    desk.approve(id, ann.sign(desk.statement(id, "ann")))
    keys.revoke(desk.home, ann.enrolled.id)
    assert not desk.approve(id, bob.sign(desk.statement(id, "bob"))).complete


def test_a_statement_that_expires_on_the_way_fails(desk, monkeypatch):
    ann, id = desk.enrol("ann"), desk.ask()
    evidence = keys.verify(desk.home, id, ann.sign(desk.statement(id, "ann")))
    monkeypatch.setattr(proof, "now_ms", lambda: now_ms() + proof.LIFETIME_MS)
    with pytest.raises(EvidenceError, match="expired"):
        desk.spend(id, evidence)


def test_whoever_gets_a_name_next_does_not_get_its_keys_or_links(desk, kind):
    ann, id, (secret, options) = desk.enrol("ann", kind), desk.ask(), desk.invite("ann")
    agents.revoke(desk.home, desk.place, "ann")
    assert [key.revoked for key in keys.listed(desk.home)] == [True]
    agents.add(desk.home, desk.place, "ann", "approver")
    refused(desk, id, ann.sign(desk.statement(id, "ann")), "revoked")
    with pytest.raises(InterlockError, match="has expired or has been used"):
        keys.enrol(desk.home, ORIGIN, secret, Authenticator().create(options))


WRONG_CEREMONIES = [
    ({"origin": "http://localhost:3000"}, "origin"),
    ({"origin": "https://example.com"}, "origin"),
    ({"rp": "example.com"}, "RP ID"),
    ({"flags": PRESENT}, "not verified"),
    ({"flags": VERIFIED}, "not present"),
    ({"crossOrigin": True}, "frame"),
    ({"topOrigin": "https://example.com"}, "frame"),
]


def test_a_passkey_needs_its_origin_and_a_verified_user(desk):
    (secret, options), ann, id = desk.invite("ann"), Authenticator(), desk.ask()
    for how, why in WRONG_CEREMONIES:
        with pytest.raises(EvidenceError, match=why):
            keys.enrol(desk.home, ORIGIN, secret, ann.create(options, **how))
    keys.enrol(desk.home, ORIGIN, secret, ann.create(options))
    for how, why in [*WRONG_CEREMONIES, ({"ceremony": "webauthn.create"}, "type")]:
        refused(desk, id, ann.sign(desk.statement(id, "ann"), **how), why)


def test_a_credentials_id_has_at_most_1023_bytes(desk):
    (secret, options), ann = desk.invite("ann"), Authenticator()
    ann.id = bytes(1024)
    with pytest.raises(EvidenceError, match="longer than 1,023 bytes"):
        keys.enrol(desk.home, ORIGIN, secret, ann.create(options))
    ann.id = bytes(1023)
    assert keys.enrol(desk.home, ORIGIN, secret, ann.create(options)).owner == "ann"


def test_a_user_handle_must_be_the_owners_and_outlives_a_rotation(desk):
    ann, bob, id = desk.enrol("ann"), desk.enrol("bob"), desk.ask()
    desk.project.interlock("ledger", "rotate")

    def sign_in():
        return keys.sign_in(desk.home, ann.sign(keys.sign_in_options(desk.home, ORIGIN).statement))

    assert sign_in().name == "ann"
    ann.handle = bob.handle
    refused(desk, id, ann.sign(desk.statement(id, "ann")), "user handle")
    for ann.handle in (bob.handle, None):
        with pytest.raises(EvidenceError, match="user handle"):
            sign_in()
    assert desk.approve(id, ann.sign(desk.statement(id, "ann"))).complete


def test_client_data_may_start_with_a_byte_order_mark(desk):
    ann, id = desk.enrol("ann"), desk.ask()
    ann.encoding = "utf-8-sig"
    assert desk.approve(id, ann.sign(desk.statement(id, "ann"))).complete


def test_a_key_that_cannot_be_used_gets_its_next_step(desk):
    stranger, id = KeyFile(desk.project.root / "stranger"), desk.ask()
    with pytest.raises(EvidenceError) as caught:
        keys.verify(desk.home, id, stranger.sign(desk.statement(id, "ann")))
    assert "interlock key add NAME" in caught.value.hint
    with pytest.raises(InterlockError, match="key file absent/ann: No such"):
        files.read_text("absent/ann")
    with pytest.raises(InterlockError, match="key file: No such"):
        files.read_text("A1b2/" * 14)


def test_a_counter_must_go_up(desk):
    ann, first, second = desk.enrol("ann", step=1), desk.ask(), desk.ask()
    desk.approve(first, ann.sign(desk.statement(first, "ann")))
    ann.counter -= 1
    refused(desk, second, ann.sign(desk.statement(second, "ann")), "copied")
    assert desk.approve(second, ann.sign(desk.statement(second, "ann"))).complete


def test_only_a_passkey_meets_a_passkey_rule(desk):
    file, passkey, id = desk.enrol("ann", "signature"), desk.enrol("ann"), desk.ask("touched")
    for evidence in (None, keys.verify(desk.home, id, file.sign(desk.statement(id, "ann")))):
        with pytest.raises(review.NotPermittedError, match="only with a passkey"):
            desk.spend(id, evidence)
    assert desk.approve(id, passkey.sign(desk.statement(id, "ann"))).complete


def test_an_invitation_enrols_one_passkey_for_its_own_name(desk):
    (anns, options), (bobs, _) = desk.invite("ann"), desk.invite("bob")
    with pytest.raises(EvidenceError, match="challenge"):
        keys.enrol(desk.home, ORIGIN, bobs, Authenticator().create(options))
    assert keys.enrol(desk.home, ORIGIN, anns, Authenticator().create(options)).owner == "ann"
    with pytest.raises(InterlockError, match="has been used"):
        keys.enrol(desk.home, ORIGIN, anns, Authenticator().create(options))


def test_who_cannot_be_invited(desk):
    agents.add(desk.home, desk.place, "bot")
    for name, origin, why in [
        ("bot", ORIGIN, "approves nothing"),
        ("B0t", ORIGIN, "looks too much like"),
        ("operator", ORIGIN, "pass for the operator"),
        ("ann", "https://192.0.2.1", "only for a name"),
    ]:
        with pytest.raises(InterlockError, match=why):
            desk.invite(name, origin)


def test_one_key_has_one_owner(desk):
    file, passkey = desk.enrol("ann", "signature"), desk.enrol("ann")
    with pytest.raises(InterlockError, match="belongs to ann"):
        keys.add(desk.home, desk.place, "bob", file.blob)
    assert [each.name for each in agents.registered(desk.home)] == ["ann"]
    secret, options = desk.invite("bob")
    same_key, same_id = Authenticator(), Authenticator()
    same_key.key, same_id.id = passkey.key, passkey.id
    for device in (same_key, same_id):
        with pytest.raises(InterlockError, match="belongs to ann"):
            keys.enrol(desk.home, ORIGIN, secret, device.create(options))
    keys.revoke(desk.home, file.enrolled.id)
    with pytest.raises(InterlockError, match="final"):
        keys.add(desk.home, desk.place, "ann", file.blob)


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE approver_keys SET owner = 'bob'",
        "UPDATE ledger_records SET record = CAST(replace(record, '\"ann\"', '\"bob\"') AS BLOB) WHERE kind = 'enrolment';"
        "UPDATE approver_keys SET owner = 'bob'",
        "UPDATE ledger_records SET action = '' WHERE kind = 'enrolment'",
    ],
)
def test_a_row_that_differs_from_its_record_is_not_believed(desk, kind, edit):
    ann, id = desk.enrol("ann", kind), desk.ask()
    agents.add(desk.home, desk.place, "bob", "approver")
    desk.home.store.write(lambda tx: [tx.execute(each, ()) for each in edit.split(";")])
    with pytest.raises(VerificationError, match="not the one that the ledger recorded"):
        desk.approve(id, ann.sign(desk.statement(id, "bob")))
    keys.revoke(desk.home, keys.find(desk.home, ann.enrolled.id[:12])[0])
    assert keys.listed(desk.home) == []


def test_an_edited_row_does_not_bring_a_revoked_key_back(desk):
    ann, id = desk.enrol("ann"), desk.ask()
    keys.revoke(desk.home, ann.enrolled.id)
    desk.home.store.write(lambda tx: tx.execute("UPDATE approver_keys SET revoked = 0", ()))
    refused(desk, id, ann.sign(desk.statement(id, "ann")), "revoked")


def test_signing_in_and_approving_never_pass_for_each_other(desk, monkeypatch):
    ann, id = desk.enrol("ann"), desk.ask()

    def challenge(origin=ORIGIN):
        return keys.sign_in_options(desk.home, origin).statement

    signed = ann.sign(challenge())
    refused(desk, id, signed, "not an approval's")
    assert keys.sign_in(desk.home, signed) == agents.Principal("ann", "approver")
    for assertion, why in [
        (signed, "used before"),
        (ann.sign(desk.statement(id, "ann")), "not one for signing in"),
        (ann.sign(challenge()[:-1] + "x"), "not one for signing in"),
        (ann.sign(challenge("http://localhost:1")), "another origin"),
        (ann.sign(challenge(), flags=PRESENT), "not verified"),
    ]:
        with pytest.raises(EvidenceError, match=why):
            keys.sign_in(desk.home, assertion)
    late = ann.sign(challenge())
    monkeypatch.setattr(passkeys, "now_ms", lambda: now_ms() + proof.LIFETIME_MS)
    with pytest.raises(EvidenceError, match="expired"):
        keys.sign_in(desk.home, late)
