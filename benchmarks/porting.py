"""How many of the scripts that yield a launch are ported, why the others are not, and how long it takes.

Usage: porting.py FOLDER...    Each folder is a repository's root, and its scripts start there.

Each port's shim is then traced as a script, and must launch what the original does.
"""

import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from repro.plan.environment import apply_changes
from repro.plan.portable import portable
from repro.port.porting import Refusal, port
from repro.trace.setup import Setup
from repro.trace.tracer import trace

ENVIRON = {"PATH": "/usr/bin:/bin", "HOME": os.path.expanduser("~"), "LANG": "C.UTF-8"}
LIMIT_SECONDS = 5
WRONG = "its shim launches something else"


def launches_of(setup, secrets):
    launches = portable(trace(setup)).launches
    # A secret that the script sets is masked, so the one that its shim inherits must be too.
    inherited = {**setup.environ, **{name: f"${{{name}}}" for name in secrets}}
    return str([(one.argv, one.cwd, sorted(apply_changes(one.env, inherited).items())) for one in launches])


def shim_agrees(made):
    """Tell whether bash, run on the real shim, launches what it does on the script."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "recipe.py").write_text(made.translation.text)
        Path(folder, "recipe.sh").write_text(made.translation.shim("recipe.py").text())
        Path(folder, "repro").symlink_to(Path(sys.executable).with_name("repro"))
        environ = {**made.setup.environ, **made.translation.secrets, "PATH": f"{ENVIRON['PATH']}:{folder}"}
        script = replace(made.setup, environ=environ)
        shim = replace(script, script=f"{folder}/recipe.sh")
        theirs, ours = (launches_of(one, made.translation.secrets) for one in (script, shim))
    # The two have other process ids and random numbers.
    varying = "[0-9]+" if re.search(r"\$\$|RANDOM", script.content()) else "^$"
    return re.sub(varying, "", theirs) == re.sub(varying, "", ours)


def outcome(script):
    """Return the reason for its refusal, the seconds on one core, and the recipe or the whole message."""
    root, name = script
    began = time.perf_counter()
    try:
        made = port(Setup(name, (), root, ENVIRON))
    except Refusal as refusal:
        reason = re.sub(r"(the proof fails|no launch).*", r"\1", refusal.reason, flags=re.DOTALL)
        return reason, time.perf_counter() - began, str(refusal)
    seconds = time.perf_counter() - began
    return None if shim_agrees(made) else WRONG, seconds, made.translation.text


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
    return median > LIMIT_SECONDS or WRONG in reasons


if __name__ == "__main__":
    roots = [Path(folder).resolve() for folder in sys.argv[1:]]
    found = [(root, str(path.relative_to(root))) for root in roots for path in sorted(root.rglob("*.sh"))]
    with multiprocessing.Pool() as pool:
        sys.exit(report(found, pool.map(outcome, found, 1)))
