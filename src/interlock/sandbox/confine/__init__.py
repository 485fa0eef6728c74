"""Runs one command confined: its writes go to layers, and the rest of the machine is out of reach."""

from interlock.sandbox.confine.doctor import diagnose
from interlock.sandbox.confine.launch import run
from interlock.sandbox.confine.paths import find_program
from interlock.sandbox.confine.spare import prepare
from interlock.sandbox.confine.spec import SIDE_CHANNEL, Check, Exit, Layer, Lingering, Loans, Proxy, Spec

__all__ = [
    "SIDE_CHANNEL",
    "Check",
    "Exit",
    "Layer",
    "Lingering",
    "Loans",
    "Proxy",
    "Spec",
    "diagnose",
    "find_program",
    "prepare",
    "run",
]
