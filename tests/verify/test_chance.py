"""A cause is named only where chance is ruled out."""

from itertools import permutations

import pytest

from repro.verify.chance import chance_of
from tests.support.runs import verdict
from tests.support.trainers import PYTHON


@pytest.mark.parametrize(("outcomes", "first", "second"), [("aabbcd", 2, 2), ("aaabbbb", 3, 2), ("aaabc", 3, 0)])
def test_the_chance_is_the_share_of_all_ways_to_deal_the_outcomes_out(outcomes, first, second):
    def fits(dealt):
        a, b = set(dealt[:first]), set(dealt[first : first + second])
        return len(a) == 1 and len(b) == bool(second) and a != b

    every = list(permutations(outcomes))
    counts = [outcomes.count(one) for one in set(outcomes)]
    assert chance_of(counts, first, second) == pytest.approx(sum(map(fits, every)) / len(every))


@pytest.mark.parametrize("outcomes", ["01" + "0110" + "1", "01" + "011" + "001"])
def test_a_race_whose_first_runs_seem_to_follow_a_seed_has_no_cause(project, outcomes):
    # Only a cache lasts from one run to the next.
    source = f"""
import os
with open(os.environ["TRITON_CACHE_DIR"] + "/runs", "a") as file:
    first = int(("{outcomes}" + "01" * 50)[file.tell()]); file.write("x")
for step in 1, 2: print("step", step, "loss", 1 / step + first)
"""
    project.write("train.py", source), project.write("../cache/runs")
    assert verdict(project, *PYTHON, env={"TRITON_CACHE_DIR": project.home / "cache"})["cause"] == "unknown"
