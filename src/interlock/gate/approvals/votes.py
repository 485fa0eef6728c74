"""The votes that have been cast, less those of approvers and keys that have been revoked since."""

from interlock.gate.approvals.count import Vote
from interlock.gate.identity import agents
from interlock.model.approval import OPERATOR
from interlock.store import Store, Transaction

_SCHEMA = (
    """CREATE TABLE votes (action TEXT NOT NULL, subject TEXT NOT NULL, voter TEXT NOT NULL,
        created BIGINT NOT NULL, proof TEXT, key_id TEXT)""",
    "CREATE INDEX votes_by_action ON votes (action)",
    """CREATE TABLE rejections (fingerprint TEXT PRIMARY KEY, action TEXT NOT NULL,
        expires BIGINT NOT NULL)""",
)


def tables(store: Store) -> Store:
    store.ensure("approvals", _SCHEMA)
    agents.obstacle(store, OPERATOR)  # which makes the tables of agents
    return store


def cast(tx: Transaction, action: str, vote: Vote, key: str | None) -> None:
    tx.insert("votes", [(action, vote.subject, vote.by, vote.time, vote.proof, key)])


def valid(source: Store | Transaction, action: str) -> list[Vote]:
    """A name that was registered after a vote is somebody else's."""
    rows = source.query(
        """SELECT voter, subject, votes.created, proof, key_id FROM votes LEFT JOIN agents ON name = voter
        WHERE action = ? AND (name IS NULL OR (state = 'active' AND agents.created <= votes.created))""",
        (action,),
    )
    return [Vote(*vote) for *vote, key in rows if key is None or _is_usable(source, key)]


def _is_usable(source: Store | Transaction, key: str) -> bool:
    from interlock.gate import keys

    return keys.is_usable(source, key)
