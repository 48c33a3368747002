"""How long --dry-run takes, as a multiple of `python -c pass`, in a new environment with no extras."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 40
# Each recipe's arguments and its limit.
RECIPES = {
    "zipformer": (["--master-addr", "127.0.0.1", "--node-rank", "0"], 6),
    "retool-sft": ([], 6),
    "deepseek-ocr2": ([], 6),
    "pglbox": (["--config-file", "config.yaml"], 8),
}


def seconds(argv, folder):
    environ = {"PATH": f"{folder}/env/bin:/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": "0,1"}
    began = time.perf_counter()
    subprocess.run(argv, cwd=folder, env=environ, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as folder:
        python = f"{folder}/env/bin/python"
        # Without pip and setuptools, whose start-up hook would slow the baseline and flatter the ratio.
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", f"{folder}/env"], check=True)
        subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "--quiet", ROOT], check=True)
        # As long as a public PGLBox config.
        filler = "".join(f"# {'a comment ' * 8}\nsetting_{n}: {n}\n" for n in range(80))
        Path(folder, "config.yaml").write_text((ROOT / "repro/smoke/pglbox/config.yaml").read_text() + filler)

        commands = {name: [python, "-m", "repro", name, "--dry-run", *args] for name, (args, _) in RECIPES.items()}
        commands["baseline"] = [python, "-c", "pass"]
        rounds = [{name: seconds(argv, folder) for name, argv in commands.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in commands}
    print(f"python -c pass  {medians['baseline'] * 1000:5.1f} ms")
    ratios = {name: medians[name] / medians["baseline"] for name in RECIPES}
    for name, (_, limit) in RECIPES.items():
        print(f"{name:<15} {medians[name] * 1000:5.1f} ms  {ratios[name]:.1f}x (limit {limit}x)")
    return any(ratios[name] > limit for name, (_, limit) in RECIPES.items())


if __name__ == "__main__":
    sys.exit(main())
