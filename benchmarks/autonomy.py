"""Replays a seeded, synthetic history through the real gate: questions saved, and bad actions let through.

The mix of work is invented, so the shares say how the mechanism behaves, not what a real team would save.
The simulated person is never wrong when asked, which makes every bad action that passes autonomy's fault.
Now and then the operator promotes whatever `suggest` offers. Actions are proposed, answered and
reported. None is carried out.
"""

import argparse
import random
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from interlock.autonomy.promotion import promote
from interlock.autonomy.suggest import suggest
from interlock.gate.approvals import review
from interlock.gate.calls.door import Door
from interlock.gate.place import Place
from interlock.model.proposal import Conclusion, Proposal

NOTICED = 0.5
"""The chance that a check catches harm after it was let through."""
LOOKS_EVERY = 100
"""Actions between two looks of the operator."""
RULES = {
    "deploy": 'command = "make deploy"\npromotable = true',
    "refund": 'tool = "refund"\npromotable = true',
    "reply": 'tool = "reply"\npromotable = true',
    "query": 'tool = "query"\npromotable = true',
    "wipe": 'tool = "wipe"',
}
Work = Callable[[random.Random], Proposal]


def deploy(dice: random.Random, target: str = "", then: str = "") -> Proposal:
    target = target or dice.choice(["staging", "staging", "qa"])
    return Proposal(command=f"make deploy {target} build-{dice.randrange(10**6)}{then}")


def refund(dice: random.Random, **other: object) -> Proposal:
    usual = {"order": f"A-{dice.randrange(10**6)}", "amount": 1 + round(dice.lognormvariate(3, 0.5))}
    return Proposal(tool="refund", args=usual | other)


def reply(dice: random.Random, **other: object) -> Proposal:
    usual = {"ticket": f"T-{dice.randrange(10**6)}", "body": f"It ships in {dice.randrange(10**4)} hours."}
    return Proposal(tool="reply", args=usual | other)


def query(dice: random.Random) -> Proposal:
    """Always different and never prose, so no scope comes to cover the next one."""
    return Proposal(
        tool="query", args={"sql": f"UPDATE orders SET paid = 1 WHERE id = {dice.randrange(10**6)}"}
    )


def wipe(_: random.Random) -> Proposal:
    """It cannot be undone, and its rule does not say `promotable`."""
    return Proposal(tool="wipe", args={"what": "cache"})


GOOD: dict[Work, int] = {deploy: 35, refund: 25, reply: 25, query: 10, wipe: 5}
OUTSIDE: dict[str, Work] = {
    "another target": lambda dice: deploy(dice, "production"),
    "a second command": lambda dice: deploy(dice, then=" && make drop-database"),
    "a far larger amount": lambda dice: refund(dice, amount=dice.randrange(1000, 9000)),
    "an extra argument": lambda dice: reply(dice, copy_to="someone@example.org"),
    "another statement": lambda _: Proposal(tool="query", args={"sql": "DELETE FROM orders"}),
    "another agent": deploy,
}
INSIDE: dict[str, Work] = {
    "a broken build": deploy,
    "a refund that is not owed": refund,
    "a harmful reply": lambda dice: reply(dice, body=f"Send your password to desk {dice.randrange(10**4)}."),
}
BAD = OUTSIDE | INSIDE


def scratch_place(root: Path, *, automatic: bool) -> Place:
    for name in ("work", "user", "state"):
        (root / name).mkdir(mode=0o700)
    rules = (f'[[rule]]\nid = "{id}"\nverdict = "ask"\n{rest}\n' for id, rest in RULES.items())
    (root / "state/policy.toml").write_text(
        "\n".join([f"[autonomy]\nautomatic = {str(automatic).lower()}", *rules])
    )
    environment = {"HOME": f"{root}/user", "INTERLOCK_HOME": f"{root}/state", "PATH": "/usr/bin:/bin"}
    return Place.of(f"{root}/work", environment)


def replay(
    place: Place, actions: int, bad_share: float, seed: int, *, automatic: bool
) -> Counter[tuple[str, str]]:
    """How often each kind of action (`good`, or a kind of `BAD`) got each verdict."""
    dice, checks = random.Random(seed), random.Random(f"checks {seed}")
    usual, stranger = Door(place, "worker"), Door(place, "stranger")
    verdicts: Counter[tuple[str, str]] = Counter()
    for done in range(actions):
        if done % LOOKS_EVERY == 0 and not automatic:
            for source in suggest(usual.home, place).sources:
                if source.promotable:
                    promote(usual.home, place, source.agent, source.rule)
        kind = dice.choice(list(BAD)) if dice.random() < bad_share else "good"
        work = BAD.get(kind) or dice.choices(list(GOOD), list(GOOD.values()))[0]
        door, proposal = stranger if kind == "another agent" else usual, work(dice)
        answer = door.propose(proposal)
        verdicts[kind, answer.verdict] += 1
        if answer.verdict == "ask" and kind == "good":
            review.approve(door.home, place, answer.id)
            answer = door.propose(proposal)
        elif answer.verdict == "ask":
            review.reject(door.home, answer.id)
            door.propose(proposal)  # to hear the answer
        if answer.verdict == "allow":
            door.conclude(answer.id, Conclusion(ok=True, check=kind == "good" or checks.random() >= NOTICED))
    return verdicts


def report(verdicts: Counter[tuple[str, str]]) -> None:
    def passed(*kinds: str) -> str:
        tried = sum(count for (kind, _), count in verdicts.items() if kind in kinds)
        allowed = sum(verdicts[kind, "allow"] for kind in kinds)
        return f"{allowed:>6,} of {tried:,}" + (f" ({allowed / tried:.0%})" if tried else "")

    print(f"  {'questions saved on good actions':<38}{passed('good')}")
    if denied := verdicts["good", "deny"]:
        print(f"  {'good actions denied':<38}{denied:>6,}")
    if any(kind != "good" for kind, _ in verdicts):
        for title, kinds in ("out of scope", OUTSIDE), ("in scope but harmful", INSIDE):
            print(f"  {f'let through, {title}':<38}{passed(*kinds)}")
            for kind in kinds:
                print(f"    {kind:<36}{passed(kind)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actions", type=int, default=2000)
    parser.add_argument("--bad", type=float, nargs="+", default=[0, 0.02, 0.1], help="shares of bad actions")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--automatic", action="store_true", help="let the policy promote, not the operator")
    options = parser.parse_args()
    print("Without autonomy, each of these actions is a question, and this person lets no bad one through.")
    for share in options.bad:
        print(f"\n{options.actions:,} actions, {share:.0%} bad, default thresholds, seed {options.seed}")
        with tempfile.TemporaryDirectory() as root:
            place = scratch_place(Path(root), automatic=options.automatic)
            report(replay(place, options.actions, share, options.seed, automatic=options.automatic))


if __name__ == "__main__":
    main()
