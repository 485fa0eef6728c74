"""The pinned skills of one home."""

from interlock.skills.library.adding import Batch, add, adding, remove
from interlock.skills.library.copies import using, verify
from interlock.skills.library.pinned import DriftError, File, Pinned, SignerError, UnknownSkillError
from interlock.skills.library.pins import every, find, listing, problems
from interlock.skills.library.pins import library_hash as hash
from interlock.skills.library.signing import check_signers
from interlock.skills.library.tree import Content, is_skill, read_tree

__all__ = [
    "Batch",
    "Content",
    "DriftError",
    "File",
    "Pinned",
    "SignerError",
    "UnknownSkillError",
    "add",
    "adding",
    "check_signers",
    "every",
    "find",
    "hash",
    "is_skill",
    "listing",
    "problems",
    "read_tree",
    "remove",
    "using",
    "verify",
]
