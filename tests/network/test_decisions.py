"""What the gate tells the proxy. Nothing here resolves a name or makes a connection."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from network_lab import rule

from interlock.gate.access import network
from interlock.gate.access.connect import Connections
from interlock.gate.admit import Admission
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import digest, new_action
from interlock.gate.rules.policies import policy_for, predict_at
from interlock.gate.running.request import Request
from interlock.sandbox.proxy.destination import Destination, ProxyError

PUBLIC = "93.184.216.34"


class Command:
    """One that has been admitted, and is running."""

    def __init__(self, project, only=None, agent="agent", cwd=None):
        place = Place.of(str(cwd or project.path), project.env)
        self.home, action = Home.of(place), new_action(place, agent, script="true")
        policy, self.id = policy_for(self.home, place), digest(action)
        Admission(self.home, policy, self.id, action, (), files=(), state="allowed").admit()
        self.request = Request(self.home, place, policy, self.id, action, predict_at(place, action), (), None)
        self.connections, self.resolved = Connections(self.request, only), []

    def permit(self, host, *addresses):
        to = Destination.of(host, 443)

        def resolve():
            self.resolved.append(to.host)
            return list(addresses or [PUBLIC if to.host.endswith(".test") else to.host])

        return self.connections.permit(to, resolve)

    def refusal(self, host, *addresses):
        with pytest.raises(ProxyError) as refused:
            self.permit(host, *addresses)
        return str(refused.value)

    @property
    def reached(self):
        return network.reached(self.home, self.id)


def test_an_unknown_host_is_one_question_however_often_it_is_tried(folder):
    commands = [Command(folder, agent=name) for name in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        told = set(pool.map(Command.refusal, commands * 3, ["a.test", "A.TEST.", "a.test"] * 4))
    (question,) = folder.json("pending")
    assert "a.test" in question["command"]
    assert network.Traffic(commands[0].home, commands[0].id).notes() == list(told)
    assert f"must run `interlock approve {question['id'][:12]} --remember`" in told.pop()
    assert commands[0].resolved == commands[0].reached == []


def test_an_approval_serves_the_running_command_and_the_next(folder):
    (first := Command(folder)).refusal("a.test")
    assert "One more command" in folder.interlock("approve", folder.wait_for_pending()).out
    assert first.permit("a.test") == [PUBLIC]
    second = Command(folder)
    assert second.permit("a.test") == second.permit("a.test") == first.permit("a.test") == [PUBLIC]
    assert (network.Traffic(first.home, first.id).notes(), first.reached) == ([], ["a.test"])
    assert "interlock approve" in Command(folder).refusal("a.test")


def test_a_rejection_stands_for_the_running_command(folder):
    (command := Command(folder)).refusal("a.test")
    folder.interlock("reject", folder.wait_for_pending())
    assert "rejected" in command.refusal("a.test")
    assert folder.json("pending") == []


@pytest.mark.parametrize("approved_first", [False, True])
def test_a_host_is_remembered_for_its_workspace_until_forgotten(folder, approved_first):
    Command(folder).refusal("a.test")
    id = folder.wait_for_pending()
    if approved_first:
        folder.interlock("approve", id)
    folder.interlock("approve", id, "--remember")
    running = Command(folder)
    assert Command(folder).permit("a.test") == running.permit("a.test") == [PUBLIC]
    assert [each["host"] for each in folder.json("network")] == ["a.test"]
    running.refusal("www.a.test")
    (other := folder.root / "other").mkdir()
    Command(folder, cwd=other).refusal("a.test")
    assert "not remembered" in folder.interlock("network", "--forget", "a.test", cwd=other, status=1).err
    assert folder.interlock("network", "--forget", "A.test").out == "Forgot a.test\n"
    running.refusal("a.test")


@pytest.mark.parametrize("policy", [rule("deny", "*.test"), rule("ask", "a.test"), 'extends = "strict"'])
def test_a_remembered_host_yields_to_a_later_policy(folder, policy):
    (command := Command(folder)).refusal("a.test")
    folder.interlock("approve", folder.wait_for_pending(), "--remember")
    command.permit("a.test")
    folder.policy(policy)
    assert ("interlock approve" in command.refusal("a.test")) == ("ask" in policy)


def test_only_a_host_can_be_remembered(folder):
    folder.policy('[[rule]]\nid = "r"\nverdict = "ask"\ncommand = "touch"')
    asked = folder.run("touch a")
    assert "not a question about a host" in folder.interlock("approve", asked.id, "--remember", status=1).err


def test_a_halt_and_a_broken_policy_apply_at_once(folder):
    folder.policy(rule("allow", "a.test"))
    (command := Command(folder)).permit("a.test")
    folder.interlock("halt")
    assert "halted" in command.refusal("a.test")
    folder.interlock("resume")
    folder.policy("[[")
    assert "could not be judged" in command.refusal("a.test")


def test_a_destination_is_recorded_once_and_its_name_stays_home(folder):
    folder.policy(rule("allow", "*.test"))
    command, kinds = Command(folder), []

    def resolve():
        kinds.append([record.kind for record in command.home.ledger.of_action(command.id)])
        return [PUBLIC]

    for _ in range(3):
        command.connections.permit(Destination("hidden.test", 443), resolve)
    assert kinds == [["decision", "lookup"], *[["decision", "lookup", "connection"]] * 2]
    folder.interlock("ledger", "export", folder.root / "export")
    assert "hidden" not in (folder.root / "export/records.jsonl").read_text()
    folder.interlock("ledger", "verify")


def test_what_cannot_be_recorded_is_refused(folder):
    folder.policy(rule("allow", "a.test"))
    command = Command(folder)
    command.home.store.write(lambda tx: tx.execute("DELETE FROM ledger_head", ()))
    command.refusal("a.test")
    assert command.resolved == []


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "0.0.0.0", "10.0.0.5", "169.254.169.254", "fd00::5"])
def test_a_local_address_needs_a_rule_that_names_it(folder, address):
    broad = rule("allow", "a.test", "*", f"{address[:-1]}?")
    folder.policy(broad)
    (folder / "interlock.toml").write_text(rule("ask", address))
    command = Command(folder)
    assert f'host = "{address}"' in command.refusal("a.test", address)
    (folder / "interlock.toml").unlink()
    assert f'host = "{address}"' in command.refusal(address)
    assert command.reached == folder.json("pending") == []
    assert command.permit("a.test", address, PUBLIC) == [PUBLIC]
    folder.policy(rule("allow", "a.test", address))
    assert command.permit("a.test", address) == command.permit(address) == [address]


def test_localhost_and_its_addresses_are_one(folder):
    folder.policy(rule("allow", "localhost"))
    command = Command(folder)
    assert command.permit("127.1") == ["127.0.0.1"]
    command.refusal("127.0.0.2")
    folder.policy(rule("allow", "127.0.0.1"))
    assert command.permit("localhost", "127.0.0.1", "::1") == ["127.0.0.1"]
    folder.policy(rule("allow", "127.0.0.1") + rule("deny", "localhost"))
    command.refusal("127.0.0.1")
    folder.policy(rule("allow", "127.0.0.1") + rule("ask", "*"))
    assert "interlock approve" in command.refusal("127.0.0.1")


def test_rules_on_addresses_and_spellings(folder):
    folder.policy(rule("allow", "*.test") + rule("deny", "93.184.*", "*.BÜCHER.test"))
    command = Command(folder)
    assert PUBLIC in command.refusal("a.test")
    command.refusal("www.xn--bcher-kva.test", "93.185.0.1")
    folder.policy(rule("allow", "a.test") + rule("deny", "*", "!a.test"))
    assert command.permit("a.test") == [PUBLIC]


@pytest.mark.parametrize("base", ["default", "strict"])
def test_a_grant_opens_its_hosts_and_closes_all_others(folder, base):
    folder.policy(f'extends = "{base}"\n' + rule("allow", "b.test") + rule("deny", "no.a.test"))
    command = Command(folder, only=("*.a.test", "10.0.0.5"))
    assert command.permit("api.a.test", PUBLIC, "10.0.0.5", "10.0.0.6") == [PUBLIC, "10.0.0.5"]
    assert "reaches only" in command.refusal("b.test")
    command.refusal("no.a.test")
    Command(folder, only=()).refusal("b.test")
    assert folder.json("pending") == []


def test_one_command_cannot_flood_the_questions(folder):
    command = Command(folder)
    for number in range(110):
        command.refusal(f"h{number}.test")
    assert len(folder.json("pending")) == 100
    assert network.Traffic(command.home, command.id).notes()[10].startswith("100 more hosts")
