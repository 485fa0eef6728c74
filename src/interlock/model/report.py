"""What became of an action."""

from typing import Literal

from msgspec import Struct

from interlock.model.decision import Match

Outcome = Literal["committed", "held", "asked", "denied", "previewed", "failed"]
Isolation = Literal["staged", "confined", "none"]
CostState = Literal["quoted", "escrowed", "paid", "refunded"]
UNSETTLED = "Some of its changes may be in the workspace until `interlock recover` is run there."
"""The note of a failed run whose landing could not be rolled back."""


class Changes(Struct, frozen=True):
    """Paths relative to the workspace. A folder is listed only if nothing in it is."""

    created: list[str] = []
    modified: list[str] = []
    deleted: list[str] = []
    git: list[str] = []
    """The refs and other state of a repository that change."""

    def __bool__(self) -> bool:
        return bool(self.created or self.modified or self.deleted or self.git)


class Usage(Struct, frozen=True):
    """What a command really used."""

    milliseconds: int = 0
    cpu_milliseconds: int = 0
    peak_memory_bytes: int = 0
    stage_bytes: int = 0


class StepResult(Struct, frozen=True):
    name: str
    """The file's path in the skill."""
    exit_code: int


class Product(Struct, frozen=True):
    name: str
    """As the skill declares it, so it holds no input's value."""
    digest: str = ""
    """This and the rest are details, so they are empty once those are erased."""
    path: str = ""
    """Relative to the workspace."""
    salt: str = ""
    """The receipt has only the SHA-256 of this and then the digest, so it confirms no guess."""


class SkillResult(Struct, frozen=True):
    """How a pathway's run went."""

    name: str
    """SKILL/PATHWAY."""
    hash: str
    steps: tuple[StepResult, ...] = ()
    """Those that ran, and then the checking scripts."""
    products: tuple[Product, ...] = ()
    failed: Literal["step", "product", "check"] | None = None


class CostItem(Struct, frozen=True):
    name: str
    amount: str
    """What it came to, once the run is paid for. Until then, the most that it can."""


class Cost(Struct, frozen=True):
    """Of a priced run. Amounts are decimals."""

    state: CostState
    currency: str
    vendor: str
    most: str
    charged: str
    items: tuple[CostItem, ...]


class Report(Struct, frozen=True, kw_only=True):
    id: str
    """For `asked` and `held`, the id to approve. After a retry, that is the first try's."""
    outcome: Outcome
    exit_code: int | None = None
    """None if the command did not run."""
    isolation: Isolation = "none"
    matches: tuple[Match, ...] = ()
    changes: Changes = Changes()
    interrupted: int | None = None
    """The signal that ended the command early."""
    usage: Usage | None = None
    reached: tuple[str, ...] = ()
    """The hosts that the command connected to. No stage holds back what it sent there."""
    notes: tuple[str, ...] = ()
    """Anything else that the caller should be told."""
    skill: SkillResult | None = None
    cost: Cost | None = None

    @property
    def passed(self) -> bool:
        """Whether a pathway's steps and checks have all succeeded, and all its products have landed."""
        return self.outcome == "committed" and self.skill is not None and self.skill.failed is None

    @property
    def rules(self) -> list[str]:
        return [match.rule for match in self.matches]
