"""How long `repro runs` takes over 10,000 records."""

import json
import sys
import tempfile
from pathlib import Path

from checks import medians

COUNT, LIMIT_SECONDS = 10_000, 1
SAMPLE = Path(__file__).resolve().parents[1] / "tests/data/record-format-1/run.json"


def main():
    sample = json.loads(SAMPLE.read_text())
    with tempfile.TemporaryDirectory() as folder:
        for number in range(COUNT):
            record = Path(folder, f".repro/runs/20260101-000000-{number:06x}")
            record.mkdir(parents=True)
            summary = {**sample, "id": record.name, "started": sample["started"] - number}
            (record / "run.json").write_text(json.dumps(summary, indent=1))
        commands = {"repro runs": ["repro", "runs"], "as JSON, all of them": ["repro", "runs", "--format", "json"]}
        times = medians(commands, folder, 7)
    for name, seconds in times.items():
        print(f"{name:<22}{seconds:.2f} s (limit {LIMIT_SECONDS} s)")
    return max(times.values()) > LIMIT_SECONDS


if __name__ == "__main__":
    sys.exit(main())
