"""A trainer with an evaluation, whose best learning rate differs by metric."""

TRAINER = """
import argparse, time
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float), parser.add_argument("--pause", type=float, default=0)
parser.add_argument("--output_dir"), parser.add_argument("--note")
args = parser.parse_args()
for step in range(1, 41):
    print(f"step {step} loss {(1 - args.lr) ** step:.6g} lr {args.lr}", flush=True), time.sleep(args.pause)
    if step % 10 == 0:
        loss, accuracy = (args.lr - 0.1) ** 2 + 1 / step, 0.9 - abs(args.lr - 0.01) - 1 / step
        print(f"validation: loss {loss:.4f}, accuracy {accuracy:.3f}")
"""
RATES = ("0.01", "0.3", "0.1")
