"""Trainers that save and resume, and that train alike in any split, but for the fault that is asked for."""

OWN_LOOP = """
import argparse, copy, os, random, threading, time
import numpy as np, torch, torch.distributed as dist
from torch import nn
parser = argparse.ArgumentParser()
numbers = dict(steps=12, batch=8, accumulate=1, dropout=0.0, lr=0.01, decay=0.01, seed=0, clip=0.0, eps=1e-5)
for name, default in dict(numbers, fault="", stack="", init="", output_dir="out", device="cpu").items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
args = parser.parse_args()
fault, stack = args.fault.split(","), args.stack.split(",")
world, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
torch.set_num_threads(1), torch.manual_seed(args.seed), np.random.seed(args.seed)
xs, counts = torch.randn(40, 6, 9), torch.randint(1, 7, (40,))
class Rows(torch.utils.data.Dataset):
    def __getitem__(self, index):
        noise = np.random.rand() if "augment" in stack else time.time() % 1 if "clock" in fault else 0.0
        return xs[index, :, :8] + noise, xs[index, :, 8:], torch.arange(6)[:, None] < counts[index]
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.act = nn.Linear(8, 33), nn.LayerNorm(33, args.eps), nn.ReLU(inplace=True)
        self.drop, self.head = nn.Dropout(args.dropout), nn.Linear(33, 1)
    def forward(self, x):
        return self.head(self.drop(self.act(self.norm(self.embed(x)))))
net = model = Net().to(args.device)
if "WORLD_SIZE" in os.environ:
    dist.init_process_group("gloo")
    torch.manual_seed(args.seed + rank)
    if "fsdp2" in stack:
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor import Shard
        fully_shard(net.embed, shard_placement_fn=lambda p: Shard(p.ndim - 1)), fully_shard(net)
    elif "fsdp1" in stack:
        from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
        model = FSDP(net, device_id=torch.device("cpu"), use_orig_params="original" in stack)
    elif "unaveraged" not in fault:
        model = nn.parallel.DistributedDataParallel(net)
if "compile" in stack:
    model = torch.compile(model, backend="aot_eager")
optimizer = torch.optim.AdamW(model.parameters(), args.lr, weight_decay=args.decay)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
scaler = torch.amp.GradScaler(args.device, enabled="scaler" in stack)
whole, done = args.batch * args.accumulate * world, 0
if args.init and "ignored" not in fault:
    saved = torch.load(f"{args.init}/rank{rank}.pt" if world > 1 else args.init, weights_only=False)
    done = saved["step"]
    net.load_state_dict({**saved["model"], **({"head.bias": net.head.bias} if "head" in fault else {})})
    "optimizer" in fault or optimizer.load_state_dict(saved["optimizer"])
    "schedule" in fault or schedule.load_state_dict(saved["schedule"])
    "rng" in fault or ("rng of rank 1" in fault and rank) or torch.set_rng_state(saved["torch"])
    "numpy" in fault or np.random.set_state(saved["numpy"])
def batches(first):
    for epoch in range(0 if "epoch" in fault else first // 40, 99):
        order = random.Random(epoch + ("order" in stack)).sample(range(40), 40)[first % 40 :]
        own, first = order[0 if "same data" in fault else rank :: world], 0
        yield from torch.utils.data.DataLoader(Rows(), args.batch, sampler=own, generator=torch.Generator())
def save(state, path):
    time.sleep(0.3 * ("background" in stack)), os.makedirs(os.path.dirname(path), exist_ok=True)
    torch.save(state, f"{path}.draft"), os.replace(f"{path}.draft", path)
stream = batches(done * whole)
for step in range(done + 1, args.steps + 1):
    parts = [[one.to(args.device) for one in next(stream)] for _ in range(args.accumulate)]
    total = sum(mask.sum() for _, _, mask in parts).float().cpu()
    world > 1 and dist.all_reduce(total)
    for x, y, mask in parts:
        with torch.autocast(args.device, torch.bfloat16, enabled="bf16" in stack):
            loss = ((model(x).float() - y).square() * mask).sum()
        divisor = mask.sum() * args.accumulate if "mean of means" in fault else total / world
        scaler.scale(loss / divisor * (args.accumulate if "undivided" in fault else 1)).backward()
    clip = getattr(model, "clip_grad_norm_", lambda most: nn.utils.clip_grad_norm_(model.parameters(), most))
    scaler.unscale_(optimizer), args.clip and clip(args.clip)
    scaler.step(optimizer), scaler.update(), optimizer.zero_grad(), schedule.step()
    if step % 3 == 0 and "unsaved" not in fault and not {"fsdp1", "fsdp2"} & set(stack):
        state = {"model": net, "optimizer": optimizer, "schedule": schedule}
        state = copy.deepcopy({name: part.state_dict() for name, part in state.items()})
        state |= {"step": step, "torch": torch.get_rng_state(), "numpy": np.random.get_state()}
        path = f"{args.output_dir}/step{step}" + (f"/rank{rank}.pt" if world > 1 else ".pt")
        threading.Thread(target=save, args=(state, path)).start() if "background" in stack else save(state, path)
    time.sleep(0.2 * ("background" in stack))
if "WORLD_SIZE" in os.environ:
    dist.barrier(), dist.destroy_process_group()
"""
# An ordinary script for transformers' Trainer: a tiny Llama, on rows whose labels have uneven lengths.
HUGGING_FACE = """
import os, torch
from transformers import HfArgumentParser, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed
(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
set_seed(args.seed)
sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
model = LlamaForCausalLM(LlamaConfig(vocab_size=128, **sizes))
rows = []
for tokens in torch.randint(128, (40, 24)):
    labels = tokens.masked_fill(torch.arange(24) < torch.randint(1, 22, ()), -100)
    rows.append({"input_ids": tokens, "labels": labels})
Trainer(model, args, train_dataset=rows).train(resume_from_checkpoint=args.resume_from_checkpoint)
"""
HUGGING_FACE_FLAGS = "--output_dir out --use_cpu --report_to none --learning_rate 1e-3 --disable_tqdm true"
LIGHTNING = """
import sys, lightning, torch
from torch import nn
lightning.seed_everything(0)
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.Dropout(float(sys.argv[1])), nn.Linear(16, 1))
    def training_step(self, batch, _):
        return (self.net(batch[:, :8]) - batch[:, 8:]).square().mean()
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)
parts = int(sys.argv[2])
trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", accumulate_grad_batches=parts, enable_progress_bar=False)
trainer.fit(Module(), torch.utils.data.DataLoader(torch.randn(24, 9), 8 // parts))
"""
# With no framework. It prints each step's loss.
PLAIN = """
import argparse, json, os, random
parser = argparse.ArgumentParser()
for name in "--resume", "--output_dir", "--fault", "--format":
    parser.add_argument(name, default="")
args = parser.parse_args()
weight, speed, done = 0.0, 0.0, 0
latest = os.path.join(args.output_dir, "latest.txt")
if path := args.resume or ("auto" in args.fault and os.path.exists(latest) and open(latest).read()):
    weight, speed, done = json.load(open(path))
    speed *= "speed" not in args.fault
os.makedirs(args.output_dir or ".", exist_ok=True)
for step in range(done + 1, 13):
    speed = speed / 2 + (3 - weight) / 10
    weight += speed + ("unseeded" in args.fault) * random.random()
    print((args.format or "step {step} loss {loss}").format(step=step, loss=(3 - weight) ** 2, epoch=(step - 1) // 4))
    if step % 4 == 0 and "unsaved" not in args.fault:
        with open(path := os.path.join(args.output_dir, f"step{step}.json"), "w") as file:
            file.write(json.dumps([weight, speed, step]).ljust(60))
        with open(latest, "w") as file:
            file.write(path)
"""
# An ordinary loop over epochs, which saves at the end of each.
BY_EPOCH = """
import os, random, sys
import numpy as np, torch
stack, init = sys.argv[1].split(","), sys.argv[3:]
torch.manual_seed(0), np.random.seed(0), random.seed(0)
xs, model, own = torch.randn(12, 4), torch.nn.Linear(4, 1), torch.Generator().manual_seed(0)
class Rows:
    __len__ = lambda _: 12
    __getitem__ = lambda _, at: xs[at] + ("augment" in stack) * (np.random.rand() + random.random())
"unseeded" in stack and own.seed()
how = dict(num_workers=1, persistent_workers=True) if "persistent" in stack else {}
loader = torch.utils.data.DataLoader(Rows(), 4, True, generator=own if "own" in stack else None, **how)
optimizer, first = torch.optim.Adam(model.parameters()), 0
if init:
    saved = torch.load(init[0])
    model.load_state_dict(saved["model"]), optimizer.load_state_dict(saved["optimizer"])
    first = saved["epoch"] + ("repeats" not in stack)
    "forgets" in stack or (torch.set_rng_state(saved["torch"]), own.set_state(saved["own"]))
for epoch in range(first, 3):
    for number, batch in enumerate(loader):
        loss = model(batch).square().mean() * (np.random.default_rng().random() if "masks" in stack else 1)
        loss.backward()
        if "accumulates" not in stack or number == 1:
            optimizer.step(), optimizer.zero_grad()
    print(f"Epoch {epoch + 1}/3 | train_loss {loss.item():.6f}")
    "evaluates" in stack and print(f"val_loss {model(xs).square().mean():.6f} epoch {epoch}")
    states = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "own": own.get_state()}
    torch.save({**states, "epoch": epoch, "torch": torch.get_rng_state()}, "last.pt")
"""
