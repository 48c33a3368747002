"""Over a folder of scripts: `repro trace` as a multiple of `python -c pass`, and 500 goldens through the plugin.

usage: tracing.py FOLDER
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_TIMES, GOLDENS, MOST_SECONDS = 15, 500, 60


def timed(argv, cwd):
    began = time.perf_counter()
    done = subprocess.run(argv, cwd=cwd, env={"PATH": os.defpath, "HOME": "/tmp"}, capture_output=True, text=True)
    return time.perf_counter() - began, done


def main(folder):
    scripts = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.sh") if path.is_file())
    if not scripts:
        sys.exit(f"{folder} holds no .sh file")
    with tempfile.TemporaryDirectory() as scratch:
        python = f"{scratch}/env/bin/python"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", f"{scratch}/env"], check=True)
        subprocess.run(
            [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", ROOT, "pytest-xdist"], check=True
        )

        baselines, traces, launching = [], [], []
        for script in scripts:
            baselines.append(timed([python, "-c", "pass"], folder)[0])
            seconds, done = timed([python, "-m", "repro", "trace", script], folder)
            traces.append(seconds)
            launching += [script] if done.returncode == 0 else []
        ratio = statistics.median(traces) / statistics.median(baselines)
        print(f"{len(scripts)} scripts, of which {len(launching)} launch; the slowest took {max(traces):.1f} s")
        print(f"median: {statistics.median(traces) * 1000:.0f} ms, {ratio:.1f}x python -c pass (limit {MOST_TIMES}x)")

        # A folder with fewer scripts has them repeated.
        chosen = list(itertools.islice(itertools.cycle(launching), GOLDENS))
        Path(scratch, "test_scripts.py").write_text(
            f"import pytest\n@pytest.mark.parametrize('number', range({len(chosen)}))\n"
            "def test_script(trace_script, assert_golden, number):\n"
            f"    assert_golden(trace_script({chosen!r}[number], cwd={str(folder)!r}))\n"
        )
        pytest = [python, "-m", "pytest", "-q", "-n", "2", "test_scripts.py"]
        timed([*pytest, "--repro-update"], scratch)
        seconds, done = timed(pytest, scratch)
        print(f"plugin, on two workers: {seconds:.0f} s (limit {MOST_SECONDS} s); {done.stdout.splitlines()[-1]}")
    return ratio > MOST_TIMES or seconds > MOST_SECONDS or done.returncode != 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()) if len(sys.argv) == 2 else __doc__)
