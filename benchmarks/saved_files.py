"""Reading the tensors of a 2 GB checkpoint, against `sha256sum` of the same file."""

import json
import os
import subprocess
import sys
import tempfile
import time

from repro.record import tensor_files

LEAST_SPEED, MOST_MEGABYTES = 0.5, 200
SAVING = "import sys, torch; torch.save({f'layer{n}': torch.full((2**24,), n / 7) for n in range(32)}, sys.argv[1])"


def measured(argv, given=b""):
    """Return its seconds, its peak memory in MB, and its output."""
    began = time.perf_counter()
    process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdin.write(given), process.stdin.close()
    output = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - began, usage.ru_maxrss / 1000, output


def main():
    with tempfile.NamedTemporaryFile(suffix=".pt") as file:
        subprocess.run([sys.executable, "-c", SAVING, file.name], check=True)
        reference = measured(["sha256sum", file.name])[0]
        reader = [sys.executable, "-IS", tensor_files.__file__]
        seconds, megabytes, output = measured(reader, json.dumps([file.name]).encode())
    assert len(json.loads(output)["tensors"]) == 32
    speed = reference / seconds
    print(f"{speed:.2f} times the speed of sha256sum (least {LEAST_SPEED}), {megabytes:.0f} MB (most {MOST_MEGABYTES})")
    return speed < LEAST_SPEED or megabytes > MOST_MEGABYTES


if __name__ == "__main__":
    sys.exit(main())
