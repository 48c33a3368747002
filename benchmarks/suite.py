"""`repro test` on a transformers Trainer, as a ratio to one bare run of the same 24 steps.

Give the number of rounds as an argument. Each makes every measurement once, since a machine's speed drifts.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WIDTHS = {"small": 32, "large": 384}
MOST_RATIOS = {"--only trains": 1.5, "repro test": 3.5, "pytest": 3.5}
TRAINER = """
import sys, torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed
set_seed(0)
width = int(sys.argv[1])
sizes = dict(hidden_size=width, intermediate_size=3 * width, num_hidden_layers=4, num_attention_heads=4)
model = LlamaForCausalLM(LlamaConfig(vocab_size=2048, **sizes))
rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(2048, (64, 64))]
settings = TrainingArguments("out", use_cpu=True, report_to="none", num_train_epochs=3, save_steps=10)
Trainer(model, settings, train_dataset=rows).train()
"""
TABLE = '[[tool.repro.launch]]\nname = "llama"\ncommand = "{}"\ntest = {{}}\n'


def seconds_of(argv, folder):
    began = time.perf_counter()
    subprocess.run(argv, cwd=folder, check=True, capture_output=True)
    seconds = time.perf_counter() - began
    shutil.rmtree(Path(folder, "out"), ignore_errors=True)
    return seconds


def ratios_of(width, count):
    bare, repro = [sys.executable, "train.py", str(width)], [sys.executable, "-m", "repro", "test"]
    commands = {
        "bare": bare,
        "--only trains": [*repro, "--only=trains", *bare],
        "repro test": [*repro, *bare],
        "pytest": [sys.executable, "-m", "pytest", "-k", "llama-"],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(TRAINER)
        Path(folder, "pyproject.toml").write_text(TABLE.format(" ".join(bare)))
        # It fills the caches.
        seconds_of(bare, folder)
        rounds = [{name: seconds_of(argv, folder) for name, argv in commands.items()} for _ in range(count)]
    print(f"bare: {statistics.median(one['bare'] for one in rounds):.1f} s")
    return {name: statistics.median(one[name] / one["bare"] for one in rounds) for name in MOST_RATIOS}


def main():
    is_over = False
    for size, width in WIDTHS.items():
        for name, ratio in ratios_of(width, int(sys.argv[1]) if sys.argv[1:] else 3).items():
            print(f"{size:<7}{name:<15}{ratio:.2f} times (most {MOST_RATIOS[name]})", flush=True)
            is_over |= ratio > MOST_RATIOS[name]
    return is_over


if __name__ == "__main__":
    sys.exit(main())
