"""The Plan: a frozen description of what a launch does."""

from repro.plan.environment import EnvChange
from repro.plan.model import MissingTrainer, Perform, Plan, ScriptEnd
from repro.plan.steps import (
    Background,
    CatchUp,
    Chmod,
    Command,
    ConfigFile,
    Download,
    Echo,
    Foreground,
    Launch,
    Mkdir,
    Recorded,
    Step,
    Summary,
    Ulimit,
    Wait,
)

__all__ = [
    "Background",
    "CatchUp",
    "Chmod",
    "Command",
    "ConfigFile",
    "Download",
    "Echo",
    "EnvChange",
    "Foreground",
    "Launch",
    "MissingTrainer",
    "Mkdir",
    "Perform",
    "Plan",
    "Recorded",
    "ScriptEnd",
    "Step",
    "Summary",
    "Ulimit",
    "Wait",
]
