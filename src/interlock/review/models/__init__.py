"""Asks a configured model one question, and gives a typed answer or a typed failure. See docs/models.md."""

from interlock.review.models.framing import MOST_CHARACTERS, scrubbed
from interlock.review.models.model import Model
from interlock.review.models.results import Answer, Failure, Tokens
from interlock.review.models.shapes import Reason

__all__ = ["MOST_CHARACTERS", "Answer", "Failure", "Model", "Reason", "Tokens", "scrubbed"]
