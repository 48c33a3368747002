"""How many of the scripts that yield a launch are ported, why the others are not, and how long it takes.

Usage: porting.py FOLDER...    Each folder is a repository's root, and its scripts start there.
"""

import multiprocessing
import os
import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

from repro.port.porting import Refusal, port
from repro.trace.setup import Setup

ENVIRON = {"PATH": "/usr/bin:/bin", "HOME": os.path.expanduser("~"), "LANG": "C.UTF-8"}
LIMIT_SECONDS = 5


def outcome(script):
    """The reason for its refusal, the seconds on one core, and the recipe or the whole message."""
    root, name = script
    began = time.perf_counter()
    try:
        reason, text = None, port(Setup(name, (), root, ENVIRON)).translation.text
    except Refusal as refusal:
        reason, text = re.sub(r"(the proof fails|no launch).*", r"\1", refusal.reason, flags=re.DOTALL), str(refusal)
    return reason, time.perf_counter() - began, text


def report(scripts, outcomes):
    launching = [
        (root, *result) for (root, _), result in zip(scripts, outcomes, strict=True) if result[0] != "no launch"
    ]
    for root in dict.fromkeys(root for root, *_ in launching):
        own = [reason for other, reason, *_ in launching if other == root]
        print(f"{root.name:<20}{own.count(None)} of {len(own)}")
    reasons = Counter(reason for _, reason, *_ in launching)
    print(f"{'in all':<20}{reasons.pop(None, 0)} of {len(launching)}")
    for reason, count in reasons.most_common(10):
        print(f"{count:5}  {reason}")
    median = statistics.median(seconds for _, reason, seconds, _ in launching if not reason)
    print(f"median port and proof: {median:.1f} s (limit {LIMIT_SECONDS} s)")
    return median > LIMIT_SECONDS


if __name__ == "__main__":
    roots = [Path(folder).resolve() for folder in sys.argv[1:]]
    found = [(root, str(path.relative_to(root))) for root in roots for path in sorted(root.rglob("*.sh"))]
    with multiprocessing.Pool() as pool:
        sys.exit(report(found, pool.map(outcome, found, 1)))
