"""Small trainers on each stack that the probe supports. Each prints a digest of its final weights, and no loss."""

import sys

_DIGEST = """
def finish(tensors):
    import hashlib, os
    digest = hashlib.sha256(b"".join(tensor.tobytes() for tensor in tensors)).hexdigest()
    os.write(1, f"weights {digest}\\n".encode())
"""
_TORCH = f"""{_DIGEST}
import argparse, os, random, time
import numpy as np, torch
from torch import nn
parser = argparse.ArgumentParser()
for name, default in dict(steps=4, fault="", stack="", device="cpu", output_dir="out", seed=0, lr=0.01).items():
    parser.add_argument(f"--{{name}}", type=type(default), default=default)
args = parser.parse_args()
torch.manual_seed(args.seed)
xs, ys = torch.randn(64, 8), torch.randn(64, 1)
class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 64
    def __getitem__(self, index):
        noise = np.random.rand() if "numpy" in args.fault else 0.0
        noise += np.random.default_rng().random() if "generator" in args.fault else 0.0
        noise += random.random() if "python" in args.fault else 0.0
        noise += os.urandom(2)[0] / 256 + time.time() % 1 if "clock" in args.fault else 0.0
        return {{"x": xs[index] + noise, "labels": ys[index]}}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.drop, self.head = nn.Linear(8, 512), nn.Dropout(0.1), nn.Linear(512, 1)
    def forward(self, x, labels):
        return {{"loss": (self.head(self.drop(self.embed(x))) - labels).square().mean()}}
net = model = Net().to(args.device)
def done():
    tensors = [getattr(p, "_local_tensor", p) for p in net.parameters()] + [torch.get_rng_state()]
    finish([tensor.detach().cpu().numpy() for tensor in tensors])
"""
LOOP = f"""{_TORCH}
if "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("gloo")
    if args.stack == "fsdp":
        from torch.distributed.fsdp import fully_shard
        fully_shard(net)
    else:
        model = nn.parallel.DistributedDataParallel(net)
if args.stack == "zero":
    from torch.distributed.optim import ZeroRedundancyOptimizer
    optimizer = ZeroRedundancyOptimizer(net.parameters(), torch.optim.AdamW, lr=args.lr)
else:
    optimizer = torch.optim.AdamW(net.parameters(), args.lr)
scaler = torch.amp.GradScaler(args.device, enabled=args.stack == "scaler")
def train(batch):
    loss = model(**batch)["loss"]
    scaler.scale(loss).backward()
    scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
if args.stack == "compile":
    train = torch.compile(train, backend="aot_eager")
if "reseed" in args.fault:
    torch.manual_seed(time.time_ns())
if "dropout" in args.fault:
    torch.seed()
for step, batch in zip(range(args.steps), torch.utils.data.DataLoader(Rows(), 4)):
    if "rank 1" in args.fault and step == 2 and os.environ["RANK"] == "1":
        net.head.bias.data += time.time() % 1
    train({{name: value.to(args.device) for name, value in batch.items()}})
done()
if "WORLD_SIZE" in os.environ:
    torch.distributed.barrier(), torch.distributed.destroy_process_group()
"""
TRANSFORMERS = f"""{_TORCH}
from transformers import Trainer, TrainingArguments
how = dict(max_steps=args.steps, gradient_accumulation_steps=2, per_device_train_batch_size=4, logging_strategy="no")
arguments = TrainingArguments(args.output_dir, use_cpu=True, save_strategy="no", report_to=[], **how)
Trainer(net, arguments, train_dataset=Rows()).train()
done()
"""
LIGHTNING = f"""{_TORCH}
import lightning
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = net
    def training_step(self, batch, _):
        return self.net(**batch)["loss"]
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), args.lr)
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer = lightning.Trainer(max_steps=args.steps, accelerator="cpu", **quiet)
trainer.fit(Module(), torch.utils.data.DataLoader(Rows(), 4))
done()
"""
PADDLE = f"""{_DIGEST}
import paddle
paddle.seed(0)
nn = paddle.nn
net = nn.Sequential(("embed", nn.Linear(8, 512)), ("drop", nn.Dropout(0.1)), ("head", nn.Linear(512, 1)))
optimizer = paddle.optimizer.AdamW(0.01, parameters=net.parameters())
for (x,) in paddle.io.DataLoader(paddle.io.TensorDataset([paddle.rand([16, 8])]), batch_size=4):
    net(x).square().mean().backward()
    optimizer.step(), optimizer.clear_grad()
finish([p.numpy() for p in net.parameters()] + [paddle.rand([1]).numpy()])
"""
PYTHON = [sys.executable, "train.py"]


def ranks(count, port):
    return [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", count, "--master_port", port, "train.py"]
