"""Starting a record's launches again."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from repro import messages
from repro.compat.paths import is_under
from repro.diff.evidence import Evidence, add_faults_of, of_provenance
from repro.diff.keyed_files import keys_of, matched
from repro.diff.runs import (
    Change,
    compared_configs,
    config_changes,
    is_only_masked,
    provenance_changes,
    ranked,
    withheld_changes,
)
from repro.errors import ReproError
from repro.launch.configs.snapshot import with_configs
from repro.launch.job import job_of
from repro.launch.roles import OUTPUTS
from repro.masking.secrets import MASK, secret_values
from repro.plan import Chmod, EnvChange, Launch, Mkdir, Plan, Step, Summary, Ulimit
from repro.plan.masking import rewrite_texts
from repro.provenance.observed import observed_again
from repro.provenance.of_a_launch import survey
from repro.provenance.survey import MOST_SURVEYS
from repro.record.model import Record, Run
from repro.record.noise import is_noise_variable
from repro.record.secret_digests import Key, digests_of
from repro.record.store import Store
from repro.replay.relocation import Relocation, with_generated_configs

# A scheduler hands out other devices each time.
_DEVICE_LISTS = ("CUDA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES")


def node_of(run: Run, name: str) -> Record:
    """The one that was named, else this host's."""
    named = [node for node in run.nodes if name in (node.id, node.id.rpartition("-")[2])]
    return (named or [node for node in run.nodes if node.summary["host"] == socket.gethostname()] or run.nodes)[0]


class Replay:
    def __init__(
        self,
        record: Record,
        present: Mapping[str, str],
        relocation: Relocation | None,
        scratch: Path,
        is_restored: bool,
    ) -> None:
        """`scratch` is a folder for the configs that are gone."""
        self._relocation, self._is_restored = relocation, is_restored
        if not record.plan.launches or record.summary["status"] == "refused":
            raise ReproError(f"the run {record.id} launched nothing", 2)
        if record.summary.get("overlapped"):
            raise ReproError(
                f"the launches of {record.id} ran side by side, which only its script can repeat; use `repro run`", 2
            )
        self._record, self._present = record, present
        self._absent: set[str] = set()
        self.environ = self._environment()
        recorded = record.plan.launches
        stored: list[dict[str, str]] = record.document("plan.json").get("secret_words") or []
        templates = [*stored[record.first_launch - 1 :], *[{}] * len(recorded)]
        launches = [self._filled(*pair) for pair in zip(recorded, templates, strict=False)]
        if relocation:
            self.environ, launches = relocation.environ(self.environ), list(map(relocation.launch, launches))
        self.launches = list(with_generated_configs(recorded, launches, scratch))
        for launch in self.launches:
            if not os.path.isdir(launch.cwd):
                raise ReproError(
                    f"{record.id} needs the folder {launch.cwd}, which is not here; --restore has its code", 2
                )
        if self._absent:
            messages.warn(f"the record withholds {messages.listed(sorted(self._absent))}, which this environment lacks")

    def _moved(self, text: str) -> str:
        return self._relocation.text(text) if self._relocation else text

    def paths_outside(self, *folders: str) -> list[str]:
        """Those among the trainers' arguments."""
        jobs = (job_of(launch, self.environ) for launch in self.launches)
        items = (
            item for job in jobs for setting in job.settings if setting.role not in OUTPUTS for item in setting.items
        )
        return [item for item in dict.fromkeys(items) if item.startswith("/") and not is_under(item, *folders)]

    def _is_withheld(self, name: str, value: str) -> bool:
        is_withheld = value == f"${{{name}}}" or MASK in value
        if is_withheld and name not in self._present:
            self._absent.add(name)
        return is_withheld

    def _environment(self) -> dict[str, str]:
        recorded = self._record.environment
        kept = {n: v for n, v in recorded.items() if not is_noise_variable(n) and not self._is_withheld(n, v)}
        now = {n: v for n, v in self._present.items() if is_noise_variable(n) or (n in recorded and n not in kept)}
        now |= {name: self._present[name] for name in _DEVICE_LISTS if name in self._present}
        return {**{name: recorded[name] for name in ("MASTER_ADDR", "MASTER_PORT") if name in recorded}, **kept, **now}

    def _filled(self, launch: Launch, templates: Mapping[str, str]) -> Launch:
        changes = []
        for change in launch.env:
            if not self._is_withheld(change.name, change.value):
                changes.append(change)
            elif change.name in self._present:
                changes.append(EnvChange("set", change.name, self._present[change.name]))
        words = [self._word(launch.argv, n, templates) if MASK in word else word for n, word in enumerate(launch.argv)]
        return replace(launch, argv=tuple(words), env=tuple(changes), stdout=(), stderr=())

    def _word(self, argv: tuple[str, ...], index: int, templates: Mapping[str, str]) -> str:
        """A secret comes from the variable that held it, else from one named like its flag."""
        flag = argv[index].partition("=")[0] if "=" in argv[index] else argv[index - 1]
        variable = re.sub(r"\W", "_", flag.lstrip("-+").rpartition(".")[2]).upper()
        template = templates.get(str(index)) or argv[index].replace(MASK, f"${{{variable}}}")

        def value(match: re.Match[str]) -> str:
            if match[1] not in self._present:
                raise ReproError(f"the run had a secret in {flag}; set {match[1]} to it", 2)
            return self._present[match[1]]

        return re.sub(r"\$\{(\w+)\}", value, template)

    def drift(self, store: Store) -> tuple[list[Change], Evidence]:
        """What is no longer as it was, and a replay cannot put back."""
        recorded = self._record.provenance
        now: dict[str, Any] = {"code": recorded["code"]} if self._is_restored else {}
        for launch in self.launches[:MOST_SURVEYS]:
            now = survey(job_of(launch, self.environ), launch, store, now)[0]
        now["observed"] = observed_again(
            {name: {**one, "path": self._moved(str(one.get("path")))} for name, one in recorded["observed"].items()},
            store.home / "fingerprints",
        )
        before = self._record.plan
        secrets = tuple(secret_values((), {**self._present, **self.environ}))
        today = with_configs(
            replace(before, steps=tuple(self.launches), secrets=secrets, workdir=self._moved(before.workdir)),
            self.environ,
        )
        key = Key.read(store.keys)
        keys = [*keys_of(self._record), *filter(None, [key])]
        files = matched(recorded, now, keys)
        of_files = provenance_changes(recorded, files.second, compared_configs(before, today))
        of_files = (change for change in of_files if not (self._is_restored and change.kind == "code"))
        digests = self._record.digests, digests_of(today, self.environ, key)
        withheld = [*withheld_changes(*digests, len(self.launches))]
        withheld += (Change("environment", name, MASK, None, minor=True) for name in sorted(self._absent))
        evidence = of_provenance(recorded, files, *digests)
        add_faults_of(self._record, evidence)
        of_configs = (one for one in config_changes(before, today) if not is_only_masked(one, digests, keys))
        return ranked([*of_configs, *of_files, *withheld, *self._other_devices()]), evidence

    def _other_devices(self) -> Iterator[Change]:
        for name in _DEVICE_LISTS:
            if (before := self._record.environment.get(name)) != self.environ.get(name):
                yield Change("environment", name, before, self.environ.get(name), minor=True)

    def plan(self, in_place: bool) -> Plan:
        """Downloads and other steps that made the inputs are left out: `drift` tells whether those are still there."""
        recorded, launches = self._record.plan, iter(self.launches)
        steps: list[Step] = []
        for step in recorded.steps:
            if isinstance(step, Launch):
                launch = next(launches)
                steps += [*([Mkdir(os.path.dirname(launch.log))] if launch.log and in_place else []), launch]
            elif isinstance(step, Ulimit) or (isinstance(step, Summary | Chmod) and in_place):
                steps.append(rewrite_texts(step, self._moved))
        return Plan(recorded.target, tuple(steps), workdir=self._moved(recorded.workdir))
