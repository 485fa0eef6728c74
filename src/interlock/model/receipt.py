"""Evidence that one record is in the ledger."""

from msgspec import Struct


class Receipt(Struct, frozen=True, forbid_unknown_fields=True):
    """All that a holder of the verifier key needs in order to check one record offline."""

    record: str
    """The record's canonical JSON. Its UTF-8 bytes are the leaf."""
    index: int
    proof: tuple[str, ...]
    """The inclusion proof: hashes in base64, from the leaf's sibling upwards."""
    checkpoint: str
    """The signed checkpoint of the tree that the proof leads to."""
