"""How near a correct trainer comes to the tolerances of `verify --versus` over many seeds, and how far a wrong one is.

`margins.py [SEEDS [FOLDER]]`. Each launch runs once with `--probe modules`, and pairs of records are compared.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from repro.analysis.tolerance import compare_values
from repro.record.store import Store

TRAINER = """
import argparse, os, torch, torch.distributed as dist
from torch import nn
parser = argparse.ArgumentParser()
for name, default in dict(seed=0, parts=1, dropout=0.0, how="", init="", output_dir="out").items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
args = parser.parse_args()
world, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
torch.set_num_threads(1), torch.manual_seed(args.seed)
rows = (torch.randint(256, (96, 1)) + torch.randint(3, (96, 33)).cumsum(1)) % 256
counted = torch.arange(32) < torch.randint(4, 33, (96, 1))
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(256, 64), nn.Linear(64, 256)
        layers = (nn.TransformerEncoderLayer(64, 4, 256, args.dropout, batch_first=True) for _ in range(4))
        self.layers = nn.ModuleList(layers)
    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, nn.Transformer.generate_square_subsequent_mask(32), is_causal=True)
        return self.head(x)
model = Model()
if world > 1:
    dist.init_process_group("gloo")
    if "fsdp2" in args.how:
        from torch.distributed.fsdp import fully_shard
        [fully_shard(part) for part in (*model.layers, model)]
    else:
        model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
parts = {"model": model, "optimizer": optimizer, "schedule": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)}
if args.init:
    saved = torch.load(args.init)
    [part.load_state_dict(saved[name]) for name, part in parts.items()], torch.set_rng_state(saved["rng"])
for step in range(parts["schedule"].last_epoch, 12):
    batch = torch.arange(8 * step, 8 * step + 8)
    for own in batch[rank::world].chunk(args.parts):
        with torch.autocast("cpu", torch.bfloat16, enabled="bf16" in args.how):
            logits = model(rows[own, :-1])
        losses = nn.functional.cross_entropy(logits.float().transpose(1, 2), rows[own, 1:], reduction="none")
        count = counted[own].sum() * args.parts if "wrong" in args.how else counted[batch].sum() / world
        ((losses * counted[own]).sum() / count).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step(), optimizer.zero_grad(), parts["schedule"].step()
    if step % 4 == 3 and world == 1:
        os.makedirs(args.output_dir, exist_ok=True)
        state = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**state, "rng": torch.get_rng_state()}, f"{args.output_dir}/step{step + 1}.pt")
"""
ONE = [sys.executable, "train.py"]
TWO = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2", "train.py"]
LAUNCHES = {
    "plain": ONE,
    "parts": [*ONE, "--parts=4"],
    "ddp": TWO,
    "fsdp2": [*TWO, "--how=fsdp2"],
    "bf16": [*ONE, "--how=bf16"],
    "wrong": [*ONE, "--parts=4", "--how=wrong"],
    "wrong bf16": [*ONE, "--parts=4", "--how=wrong,bf16"],
}
# Each with the verdict that it must get.
PAIRS = {
    "accumulation": ("plain", "parts", "close"),
    "one rank against two": ("plain", "ddp", "close"),
    "DDP against FSDP2": ("ddp", "fsdp2", "close"),
    "fp32 against bf16": ("plain", "bf16", "close"),
    "a mean of means, in fp32": ("plain", "wrong", "differs"),
    "a mean of means, in bf16": ("bf16", "wrong bf16", "differs"),
}


def repro(folder, *words):
    return subprocess.run([sys.executable, "-m", "repro", *words], cwd=folder, capture_output=True, text=True)


def recorded(folder, name, seed):
    """A FOLDER that has the run already keeps it."""
    home = folder / f"{name}-{seed}"
    if not home.exists():
        home.mkdir(), (home / "train.py").write_text(TRAINER)
        repro(home, "run", "--probe=modules", "--steps=5", *LAUNCHES[name], f"--seed={seed}").check_returncode()
    return Store(home, {}).listing().runs[0]


def resumes(folder, seed):
    home = folder / f"plain-{seed}"
    if not (kept := home / "resume.json").exists():
        options = ["--format=json", "--resume", "--resume-args=--init {checkpoint}"]
        kept.write_text(repro(home, "verify", *options, *ONE, f"--seed={seed}", "--dropout=0.1").stdout)
    return json.loads(kept.read_text())["verdict"] == "identical"


def main(seeds=20, folder=None):
    wrong, seeds = 0, range(int(seeds))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(folder or temporary)
        for title, (a, b, wanted) in PAIRS.items():
            found = [compare_values(recorded(folder, a, seed), recorded(folder, b, seed)) for seed in seeds]
            right = sum(one.outcome == wanted for one in found)
            wrong += len(seeds) - right
            shares = [{error.what.value: error.used for error in one.errors} for one in found]
            if wanted == "close":
                margins = ", ".join(f"{kind} {max(one.get(kind, 0) for one in shares):.2g}" for kind in shares[0])
            else:
                margins = f"the least is {min(max(one.values()) for one in shares):.3g}"
            print(f"{title}: {wanted} in {right} of {len(seeds)}; error / tolerance: {margins}", flush=True)
        right = sum(resumes(folder, seed) for seed in seeds)
    print(f"resume: identical in {right} of {len(seeds)}")
    return bool(wrong or right < len(seeds))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
