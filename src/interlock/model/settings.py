"""The tables of a policy file that are not rules."""

from typing import Final, Literal

from msgspec import Struct


class SandboxSettings(Struct, frozen=True, forbid_unknown_fields=True):
    hide: tuple[str, ...] = ()
    """Paths to put out of reach, besides the usual credential folders. `~` is the home folder."""
    reveal: tuple[str, ...] = ()
    """Usual credential paths that commands may read after all."""
    pass_env: tuple[str, ...] = ()
    """Names or globs of variables that reach commands although they look like secrets."""
    caches: tuple[str, ...] = ()
    """More folders under the home folder that commands may write, each to a copy that the workspace keeps."""
    level: Literal["staged", "confined"] = "staged"
    """The least isolation that is acceptable. `confined` is used only where no stage can be had."""


class NetworkSettings(Struct, frozen=True, forbid_unknown_fields=True):
    host_ports: tuple[int, ...] = ()
    """TCP ports on this machine's loopback that commands may reach, such as a database's."""
    publish: tuple[int, ...] = ()
    """TCP ports of the workspace's private loopback that appear on this machine's, for a browser."""


class LimitSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """For each command. 0 means no limit."""

    seconds: int = 6 * 3600
    """Until the command itself ends. What it leaves in the background runs until it is stopped."""
    memory_megabytes: int = 32_768
    processes: int = 8192
    stage_megabytes: int = 65_536


class StageSettings(Struct, frozen=True, forbid_unknown_fields=True):
    rebuildable: tuple[str, ...] = ()
    """More folders, or globs of them, that hold only what a build makes. Relative to the workspace."""
    precious: tuple[str, ...] = ()
    """Folders, or globs of them, that never count as rebuildable, whatever their name."""


class UndoSettings(Struct, frozen=True, forbid_unknown_fields=True):
    max_megabytes: int = 10_240
    max_days: int = 30


class AgentSettings(Struct, frozen=True, forbid_unknown_fields=True):
    quarantine_after: int = 10
    """This many denials within `within_seconds` quarantine a registered agent. 0 means never."""
    within_seconds: int = 60


class ApprovalSettings(Struct, frozen=True, forbid_unknown_fields=True):
    seconds: int = 4 * 3600
    """How long a yes lasts: a vote until the quorum is complete, and an approval until it is used."""


class SkillSettings(Struct, frozen=True, forbid_unknown_fields=True):
    signers: tuple[str, ...] = ()
    """Fingerprints of keys. If there are any, one of them must have signed each skill."""
    offer: tuple[str, ...] = ()
    """Patterns of the pathways that Interlock's MCP server offers. Empty means all."""
    most_tools: int = 24
    """Past this many pathways, it offers one tool that lists them and one that runs them."""
    a2a: tuple[str, ...] = ()
    """Patterns of the pathways that A2A callers may run in the gateway's workspace. Empty means none."""


class AutonomySettings(Struct, frozen=True, forbid_unknown_fields=True):
    approvals: int = 10
    """How many approved, successful actions an assessment needs."""
    window: int = 5
    """On how many further actions the would-be grant must agree with the person."""
    days: int = 30
    """A certificate's life."""
    automatic: bool = False
    """Whether an authorizing assessment is promoted without a person's command."""


class AskSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """What `interlock ask` uses, by name."""

    model: str | None = None
    panel: str | None = None


WHOLE: Final = 10_000
"""100%, in basis points."""


def basis_points(percentage: str) -> int:
    """Of a percentage that the policy has checked, such as `2.5%`."""
    whole, _, fraction = percentage.removesuffix("%").partition(".")
    return int(whole + fraction.ljust(2, "0"))


class MoneySettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Only the user's policy can state these. Percentages are text, for `basis_points`."""

    currency: str = "USD"
    """Of every amount that names none."""
    tax: str = "5%"
    """The platform's part of what a run costs."""
    royalty: str = "15%"
    """The part of the rest that the authors of the skill's ancestors share, if there are any."""
    holdback: str = "10%"
    """The part of the vendor's share that waits until the run can no longer be disputed."""
    dispute_seconds: int = 7 * 86_400
    """From the payout. With 0, nothing is held back."""
    bond: str = "10%"
    """What opening a dispute puts at stake, as a part of what the run cost."""
    arbiters: tuple[str, ...] = ()
    quorum: int = 2
    """How many arbiters must agree."""
    passkey: bool = False
    """Whether an arbiter's vote needs a passkey."""
    arbitration_seconds: int = 14 * 86_400
    """How long the arbiters have, before a dispute lapses."""
    quote_seconds: int = 86_400
    """How long a run may take to be paid for, a wait for approval included."""
    stripe_key: str = ""
    """The name of the stored secret that is Stripe's API key. Empty for the internal rail alone."""
    stripe_webhook: str = ""
    """Likewise for the secret that signs Stripe's webhooks."""


Provider = Literal["openai", "anthropic"]


class ModelSettings(Struct, frozen=True):
    name: str
    provider: Provider
    model: str
    """The provider's own name for it."""
    url: str | None = None
    """None stands for the provider's own service."""
    secret: str | None = None
    """The name of the stored secret that is its key."""
    seconds: int = 60
    max_tokens: int = 2048


class Member(Struct, frozen=True):
    name: str
    model: str
    angle: str
    """The question that this member puts to an action, in full."""


class PanelSettings(Struct, frozen=True):
    name: str
    members: tuple[Member, ...]
    quorum: int
    seconds: int = 60
    per_hour: int = 60
    """The most sittings in an hour."""


class Settings(Struct, frozen=True):
    sandbox: SandboxSettings = SandboxSettings()
    network: NetworkSettings = NetworkSettings()
    limits: LimitSettings = LimitSettings()
    stage: StageSettings = StageSettings()
    undo: UndoSettings = UndoSettings()
    agents: AgentSettings = AgentSettings()
    approvals: ApprovalSettings = ApprovalSettings()
    skills: SkillSettings = SkillSettings()
    autonomy: AutonomySettings = AutonomySettings()
    ask: AskSettings = AskSettings()
    money: MoneySettings = MoneySettings()
