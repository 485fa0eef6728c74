"""The Merkle tree of RFC 9162, section 2.1, with SHA-256."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()

Subtree = Callable[[int, int], bytes]
"""Given a level and a position, the root over the 2**level leaves from `position * 2**level` on."""


class ProofError(ValueError):
    """A proof does not show what it claims."""


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\0" + leaf).digest()


def _node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def _fold(peaks: Sequence[bytes]) -> bytes:
    result = peaks[-1] if peaks else EMPTY_ROOT
    for peak in reversed(peaks[:-1]):
        result = _node_hash(peak, result)
    return result


class Frontier:
    """All that is needed to extend a tree: the roots of its largest perfect subtrees, from the left."""

    def __init__(self, size: int = 0, peaks: Iterable[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)
        if len(self.peaks) != size.bit_count() or any(len(peak) != HASH_BYTES for peak in self.peaks):
            raise ProofError(f"these hashes are not the frontier of a tree of {size} leaves")

    def extend(self, leaf_hashes: Sequence[bytes]) -> list[tuple[int, list[bytes]]]:
        """Add leaves. Return, level by level, the subtrees that this completes: first position and roots."""
        completed: list[tuple[int, list[bytes]]] = []
        unpaired: list[bytes] = []
        position, row = self.size, list(leaf_hashes)
        while row:
            completed.append((position, row))
            if position & 1:
                row = [self.peaks.pop(), *row]
            if len(row) & 1:
                unpaired.append(row[-1])
            position, row = position >> 1, list(map(_node_hash, row[::2], row[1::2]))
        self.peaks += reversed(unpaired)
        self.size += len(leaf_hashes)
        return completed

    def root(self) -> bytes:
        return _fold(self.peaks)


def root(leaf_hashes: Sequence[bytes]) -> bytes:
    frontier = Frontier()
    frontier.extend(leaf_hashes)
    return frontier.root()


def range_root(start: int, end: int, subtree: Subtree) -> bytes:
    """The root over the leaves from `start` to before `end`, which must form a node of some tree."""
    peaks = []
    while start < end:
        level = (end - start).bit_length() - 1
        peaks.append(subtree(level, start >> level))
        start += 1 << level
    return _fold(peaks)


def _descend(index: int, size: int, *, stop_at_edge: bool) -> tuple[tuple[int, int], list[tuple[int, int]]]:
    """Walk from the root towards a leaf. Return the range reached and the siblings passed, lowest first.

    With `stop_at_edge`, stop at the first node whose last leaf it is.
    """
    start, end = 0, size
    siblings = []
    while end - start > 1 and not (stop_at_edge and end == index + 1):
        middle = start + (1 << ((end - start - 1).bit_length() - 1))
        if index < middle:
            siblings.append((middle, end))
            end = middle
        else:
            siblings.append((start, middle))
            start = middle
    return (start, end), siblings[::-1]


def _inclusion_ranges(index: int, size: int) -> list[tuple[int, int]]:
    if not 0 <= index < size:
        raise ProofError(f"a tree of {size} leaves has no leaf {index}")
    return _descend(index, size, stop_at_edge=False)[1]


def _consistency_ranges(old_size: int, new_size: int) -> list[tuple[int, int]]:
    if not 0 < old_size <= new_size:
        raise ProofError(f"no proof leads from {old_size} leaves to {new_size}")
    reached, siblings = _descend(old_size - 1, new_size, stop_at_edge=True)
    # A node that starts at leaf 0 is the old tree itself, whose root the verifier has.
    return [reached, *siblings] if reached[0] else siblings


def prove_inclusion(index: int, size: int, subtree: Subtree) -> list[bytes]:
    return [range_root(start, end, subtree) for start, end in _inclusion_ranges(index, size)]


def prove_consistency(old_size: int, new_size: int, subtree: Subtree) -> list[bytes]:
    return [range_root(start, end, subtree) for start, end in _consistency_ranges(old_size, new_size)]


def _check_shape(proof: Sequence[bytes], length: int) -> None:
    if len(proof) != length or any(len(step) != HASH_BYTES for step in proof):
        raise ProofError(f"the proof must have {length} hashes of {HASH_BYTES} bytes")


def check_inclusion(index: int, size: int, leaf: bytes, proof: Sequence[bytes], root: bytes) -> None:
    """Raise unless `leaf`, a leaf hash, is at `index` in the tree of that size and root."""
    ranges = _inclusion_ranges(index, size)
    _check_shape(proof, len(ranges))
    reached = leaf
    for (start, _), step in zip(ranges, proof, strict=True):
        reached = _node_hash(step, reached) if start < index else _node_hash(reached, step)
    if len(leaf) != HASH_BYTES or reached != root:
        raise ProofError("the proof does not lead to the root")


def check_consistency(
    old_size: int, new_size: int, old_root: bytes, new_root: bytes, proof: Sequence[bytes]
) -> None:
    """Raise unless the new tree starts with the leaves of the old one."""
    ranges = _consistency_ranges(old_size, new_size)
    _check_shape(proof, len(ranges))
    old = new = old_root
    for (start, end), step in zip(ranges, proof, strict=True):
        if end == old_size:
            old = new = step
        elif start < old_size:
            old, new = _node_hash(step, old), _node_hash(step, new)
        else:
            new = _node_hash(new, step)
    if (old, new) != (old_root, new_root):
        raise ProofError("the proof does not lead to both roots")
