import json
from base64 import b64decode
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.formats import merkle

VECTORS = Path(__file__).parents[3] / "shared/vectors"
HASHES = [sha256(b"\0%d" % number).digest() for number in range(200)]


def defined_root(hashes):
    """The RFC's recursive definition."""
    if len(hashes) < 2:
        return hashes[0] if hashes else sha256(b"").digest()
    split = max(2**power for power in range(9) if 2**power < len(hashes))
    return sha256(b"\1" + defined_root(hashes[:split]) + defined_root(hashes[split:])).digest()


def subtree(level, position):
    return defined_root(HASHES[position << level : (position + 1) << level])


def passes(check, *arguments):
    try:
        check(*arguments)
    except merkle.ProofError:
        return False
    return True


@pytest.mark.skipif(not VECTORS.is_dir(), reason="the public RFC 6962 vectors are absent")
@pytest.mark.parametrize("name", ["inclusion", "consistency"])
def test_public_vectors(name):
    cases = [json.loads(line) for line in (VECTORS / f"rfc6962-{name}.jsonl").read_text().splitlines()]
    assert cases
    for case in cases:
        proof = [b64decode(step) for step in case["proof"] or []]
        if name == "inclusion":
            leaf, root = b64decode(case["leafHash"]), b64decode(case["root"])
            passed = passes(merkle.check_inclusion, case["leafIdx"], case["treeSize"], leaf, proof, root)
        else:
            roots = b64decode(case["root1"]), b64decode(case["root2"])
            passed = passes(merkle.check_consistency, case["size1"], case["size2"], *roots, proof)
        assert passed != case["wantErr"], case["name"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(0, 40), max_size=5))
def test_any_batching_gives_the_defined_tree(batches):
    frontier = merkle.Frontier()
    for count in batches:
        frontier = merkle.Frontier(frontier.size, frontier.peaks)
        completed = frontier.extend(HASHES[frontier.size : frontier.size + count])
        for level, (first, nodes) in enumerate(completed):
            assert nodes == [subtree(level, position) for position in range(first, frontier.size >> level)]
    assert frontier.root() == defined_root(HASHES[: sum(batches)])


def spoiled(proof):
    yield [*proof, HASHES[0]]
    for place in range(len(proof)):
        yield [*proof[:place], *proof[place + 1 :]]
        yield [*proof[:place], bytes(32), *proof[place + 1 :]]


def test_every_proof_of_small_trees_passes_and_no_spoiled_one():
    for size in range(1, 34):
        root = defined_root(HASHES[:size])
        for index in range(size):
            proof = merkle.prove_inclusion(index, size, subtree)
            merkle.check_inclusion(index, size, HASHES[index], proof, root)
            for bad in spoiled(proof):
                assert not passes(merkle.check_inclusion, index, size, HASHES[index], bad, root)
            trees = index + 1, size, defined_root(HASHES[: index + 1]), root
            proof = merkle.prove_consistency(index + 1, size, subtree)
            merkle.check_consistency(*trees, proof)
            assert not any(passes(merkle.check_consistency, *trees, bad) for bad in spoiled(proof))
