"""The Plan: a frozen description of what a launch does."""

from repro.plan.environment import EnvChange
from repro.plan.model import Plan, ScriptEnd
from repro.plan.steps import Chmod, Command, Download, Echo, Launch, Mkdir, Recorded, Step, Summary

__all__ = [
    "Chmod",
    "Command",
    "Download",
    "Echo",
    "EnvChange",
    "Launch",
    "Mkdir",
    "Plan",
    "Recorded",
    "ScriptEnd",
    "Step",
    "Summary",
]
