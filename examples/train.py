"""A small trainer with two bugs: its noise has no seed, and a resume forgets the optimizer."""

import argparse
import os

import numpy as np
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.05)
parser.add_argument("--output_dir", default="out")
parser.add_argument("--init", help="a checkpoint to resume from")
parser.add_argument("--seed-numpy", action="store_true", help="mends the first bug")
args = parser.parse_args()

torch.manual_seed(0)
inputs = torch.randn(256, 8)
targets = inputs.sum(1, keepdim=True)
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), args.lr)
done = 0
if args.init:
    checkpoint = torch.load(args.init)
    model.load_state_dict(checkpoint["model"])
    done = checkpoint["step"]

os.makedirs(args.output_dir, exist_ok=True)
for step in range(done + 1, 31):
    if args.seed_numpy:
        np.random.seed(step)
    noise = torch.from_numpy(np.random.normal(0, 0.1, inputs.shape)).float()
    loss = torch.nn.functional.mse_loss(model(inputs + noise), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step} loss {loss.item():.4f}")
        torch.save({"model": model.state_dict(), "step": step}, f"{args.output_dir}/step{step}.pt")
