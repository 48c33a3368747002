"""What each level of the probe adds to a transformer's step, as a ratio to the bare trainer.

A machine's speed drifts by more than that, so one process of each level stays alive, and they take steps in turn.
"""

import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import cycle, islice, permutations
from pathlib import Path

ROUNDS = 144
# After these, the level `modules` notes no more than `full`.
DETAILED_ROUNDS = 44
MOST_RATIOS = {"light": 1.01, "full": 1.03, "modules": 2}
TRAINER = """
import sys, time, torch
from transformers import LlamaConfig, LlamaForCausalLM
torch.manual_seed(0), torch.set_num_threads(1)
sizes = {"hidden_size": 192, "intermediate_size": 512, "num_hidden_layers": 4, "num_attention_heads": 4}
model = LlamaForCausalLM(LlamaConfig(vocab_size=2048, **sizes))
optimizer = torch.optim.AdamW(model.parameters())
batches = iter(torch.utils.data.DataLoader(torch.randint(2048, (4096, 128)), batch_size=8))
for _ in sys.stdin:
    began = time.perf_counter()
    tokens = next(batches)
    model(tokens, labels=tokens).loss.backward()
    optimizer.step(), optimizer.zero_grad()
    print(time.perf_counter() - began, flush=True)
"""


def step(trainer):
    trainer.stdin.write("\n"), trainer.stdin.flush()
    return float(trainer.stdout.readline())


def main():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "train.py").write_text(TRAINER)
        trainers = {}
        for level in ("off", *MOST_RATIOS):
            argv = [sys.executable, "-m", "repro", "run", "--probe", level, "--steps=999", sys.executable, "train.py"]
            trainers[level] = stack.enter_context(subprocess.Popen(argv, cwd=folder, **pipes))
        # In every order, since a step is slower after some processes than after others.
        orders = islice(cycle(permutations(trainers)), ROUNDS + 6)
        rounds = [{level: step(trainers[level]) for level in order} for order in orders][6:]
    print(f"bare step: {statistics.median(times['off'] for times in rounds):.3f} s")
    counted = {level: rounds[:DETAILED_ROUNDS] if level == "modules" else rounds for level in MOST_RATIOS}
    ratios = {level: statistics.median(one[level] / one["off"] for one in own) for level, own in counted.items()}
    for level, ratio in ratios.items():
        print(f"{level:<8}{ratio:.4f} times (most {MOST_RATIOS[level]})")
    return any(ratio > MOST_RATIOS[level] for level, ratio in ratios.items())


if __name__ == "__main__":
    sys.exit(main())
