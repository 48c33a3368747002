"""How two recorded runs trained: by the probe where both have its fingerprints, else by their losses."""

from __future__ import annotations

from repro.compare.streams import compare_streams
from repro.record.curves import Comparison, compare_curves
from repro.record.extraction import points_of, source_of
from repro.record.metrics import first_steps, step_count
from repro.record.model import Run
from repro.record.probed import streams_of


def compare_training(a: Run, b: Run, is_first_cut: bool = False) -> Comparison:
    before, after = points_of(a), points_of(b)
    curves = compare_curves(before, first_steps(after, step_count(before)) if is_first_cut else after)
    most = min((stream["steps"] for stream in streams_of(a.first)), default=None) if is_first_cut else None
    probed = compare_streams(a.first, b.first, most)
    # The log may also show a trainer that the probe did not see.
    if probed and not (probed.agrees and curves.verdict == "differs"):
        return probed
    return curves._replace(evidence=source_of(a.first))
