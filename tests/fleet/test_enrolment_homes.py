"""Gateways that share a database, and each have a home of their own."""

import shutil

import postgres_lab
import pytest
from fleet_lab import Fleet, until

from interlock.fleet import authority
from interlock.fleet.link import membership

pytestmark = pytest.mark.slow


def test_a_node_follows_a_rotation_once_its_gateway_has_the_key(tmp_path):
    with postgres_lab.database() as url, Fleet(tmp_path / "one", "--database", url) as one:
        two = Fleet(tmp_path / "two", "--database", url)
        here, there = one.gateway.project.state, two.gateway.project.state
        there.mkdir(0o700, parents=True, exist_ok=True)
        shutil.copy(here / "ledger.key", there)
        shutil.copytree(here / "authority", there / "authority")
        with two:
            node = two.add("web")
            root = authority.rotate(one.gateway.home).roots[0]
            until(lambda: "is missing or damaged" in two.gateway.log_file.read_text())
            assert node.listed.state == "online"

            shutil.copytree(here / "authority", there / "authority", dirs_exist_ok=True)
            until(lambda: membership.load(node.home).authority == root, explain=node.log)
            assert len(list((there / "authority").iterdir())) == 1

            one.gateway.project.interlock("node", "revoke", "web")
            assert node.process.wait(60) == 1
