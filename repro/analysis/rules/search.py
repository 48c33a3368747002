"""Asking each rule."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from repro.analysis.rules.finding import CODES, ERROR, Finding, NotApplicable
from repro.analysis.rules.observed import Observed
from repro.record.model import Run

_OF_THE_LIGHT_PROBE = ("schedule-ends-early",)
# One fault gives one finding. The second of each pair follows from the first.
_FOLLOWS = (("not-in-optimizer", "no-gradient"), ("no-update", "saved-weights-differ"))


class Findings(NamedTuple):
    found: Sequence[Finding] = ()
    # By code, why a rule could not apply.
    not_applied: Mapping[str, str] = {}

    def fail(self, is_strict: bool) -> bool:
        return any(is_strict or finding.severity == ERROR for finding in self.found)


def search(run: Run, ignored: Collection[str] = ()) -> Findings:
    observed = Observed(run)
    found: dict[str, Finding] = {}
    not_applied = {}
    for code in (code for code in CODES if code not in ignored):
        if not run.first.probe.is_full and code not in _OF_THE_LIGHT_PROBE:
            not_applied[code] = f"the probe was at `{run.first.probe.level}`"
            continue
        rule = importlib.import_module(f"{__package__}.{code.replace('-', '_')}")
        try:
            if finding := rule.find(observed):
                found[code] = finding._replace(code=code)
        except NotApplicable as reason:
            not_applied[code] = str(reason)
    for cause, effect in _FOLLOWS:
        if cause in found and found[cause].severity == ERROR:
            found.pop(effect, None)
    return Findings(sorted(found.values(), key=lambda finding: finding.severity != ERROR), not_applied)
