"""Writing a Plan line by line, as a script would run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from repro.errors import ReproError
from repro.plan import Command, EnvChange, MissingTrainer, Mkdir, Plan, Step
from repro.plan.environment import apply_changes
from repro.recipes.kit.context import Context


class PlanBuilder:
    def __init__(self, target: str, context: Context) -> None:
        self.target = target
        self.context = context
        self.steps: list[Step] = []
        self.status_lines: list[str] = []
        self.closing_lines: list[str] = []
        self.warnings: list[str] = []
        self.blockers: list[str] = []
        self.secrets: list[str] = []
        self._changes = list(context.config_env)

    @property
    def env_changes(self) -> tuple[EnvChange, ...]:
        overridden = {change.name for change in self.context.env_overrides}
        return (*(change for change in self._changes if change.name not in overridden), *self.context.env_overrides)

    @property
    def environ(self) -> dict[str, str]:
        """What a program started now would get."""
        return apply_changes(self.env_changes, self.context.environ)

    def export(self, values: Mapping[str, object] | None = None, /, **more: object) -> None:
        for name, value in {**(values or {}), **more}.items():
            text = str(value).lower() if isinstance(value, bool) else str(value)
            if any(change.name == name and change.value != text for change in self.context.config_env):
                self.warn(f"--config exports {name}, which the recipe then sets to {text!r}; only --env overrides that")
            self._changes.append(EnvChange("set", name, text))

    def export_if_exists(self, name: str, path: str) -> None:
        self._changes.append(EnvChange("set", name, path, if_exists=str(self.context.path(path))))

    def prepend(self, name: str, entry: str | Path) -> None:
        self._changes.append(EnvChange("prepend", name, str(entry)))

    def unset(self, *names: str) -> None:
        self._changes += (EnvChange("unset", name) for name in names)

    def change_env(self, change: EnvChange) -> None:
        """Repeat a change that another plan makes."""
        if change.op == "set" and not change.if_exists:
            self.export({change.name: change.value})
        else:
            self._changes.append(change)

    def source_exports(self, path: Path) -> None:
        """Of what the file defines, only its exports last."""
        sourced = self.context.source(path, self.environ)
        self._changes += sourced.env_changes
        if sourced.status:
            self.warn(f"{path} ended with status {sourced.status}, so the environment may be incomplete")

    def announce(self, line: str) -> None:
        """A status line, which is printed before the first step."""
        self.status_lines.append(line)

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def block(self, message: str) -> None:
        self.blockers.append(message)

    def missing_trainer(self, what: str, checkout: str) -> None:
        self.block(MissingTrainer(f"{what}. Point --workdir at {checkout}, or try --smoke"))

    def require_trainer(self, trainer: str, checkout: str) -> None:
        if not self.context.exists(trainer):
            self.missing_trainer(f"the trainer {trainer} is not in {self.context.workdir}", checkout)

    def require_device(self, only: str) -> None:
        """For a real trainer that cannot be retargeted."""
        if self.context.device not in ("auto", only):
            device = self.context.device
            raise ReproError(f"the real {self.target} trainer runs on {only} only; --device {device} needs --smoke")

    def visible_count(self, device: str) -> int | None:
        """How many "cuda" or "npu" devices the caller or a scheduler chose; None where nobody chose any."""
        return self.context.visible_count(device, self.environ)

    def add(self, *steps: Step) -> None:
        self.steps += steps

    def command(self, argv: Iterable[object], log: Path | None = None, **details: Any) -> None:
        if log and Mkdir(str(log.parent)) not in self.steps:
            self.add(Mkdir(str(log.parent)))
        words = tuple(map(str, argv))
        self.add(Command(words, str(self.context.workdir), self.env_changes, str(log) if log else None, **details))

    def build(self) -> Plan:
        lists = (self.status_lines, self.closing_lines, self.warnings, self.blockers, self.secrets)
        status, closing, warnings, blockers, secrets = map(tuple, lists)
        workdir = str(self.context.workdir)
        return Plan(self.target, tuple(self.steps), status, closing, warnings, blockers, secrets, workdir)
