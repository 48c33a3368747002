"""Correct trainers that look like a silent fault, and faulty ones. Each goes between START and END."""

START = """
import copy, os, random
import numpy as np, torch, torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset
rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
world > 1 and dist.init_process_group("gloo")
torch.manual_seed(0)
xs = torch.randn(64, 8)
rows = TensorDataset(xs, xs[:, :1] * 2)
def mlp(inputs=8, outputs=1):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, outputs))
def batches(epochs=2, **how):
    loader = DataLoader(rows, 8, **how or {"shuffle": True})
    for epoch in range(epochs):
        yield from loader
def adam(weights, lr=0.01):
    return torch.optim.Adam(weights, lr)
def fit(model, optimizer=None, data=None, after=lambda: None, loss=F.mse_loss):
    optimizer = optimizer or adam(model.parameters())
    for x, y in batches() if data is None else data:
        optimizer.zero_grad(), loss(model(x), y).backward(), optimizer.step(), after()
def own_share():
    return batches(1, sampler=DistributedSampler(rows))
"""
END = "\nworld > 1 and (dist.barrier(), dist.destroy_process_group())\n"

HEALTHY = {
    "gan": """
maker, critic = mlp(4, 8), mlp()
of_maker, of_critic = adam(maker.parameters()), adam(critic.parameters())
for x, _ in batches():
    made = maker(torch.randn(8, 4))
    critic.zero_grad(), F.softplus(-critic(x)).mean().backward(), F.softplus(critic(made.detach())).mean().backward()
    of_critic.step()
    maker.zero_grad(), F.softplus(-critic(made)).mean().backward(), of_maker.step()
""",
    "average and an earlier best": """
model = mlp()
average, best = copy.deepcopy(model), copy.deepcopy(model.state_dict())
fit(model, after=lambda: [one.data.lerp_(two.data, 0.01) for one, two in zip(average.parameters(), model.parameters())])
torch.save(best, "best.pt"), torch.save(average.state_dict(), "model.pt")
""",
    "an average inside the model": """
class Task(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.average = mlp(), mlp().requires_grad_(False)
    def forward(self, x):
        return self.net(x)
task = Task()
optimizer = adam(task.net.parameters())
fit(task, optimizer, batches(1)), task.eval().net.train(), fit(task, optimizer, batches(1))
""",
    "lora": """
class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.a, self.b = mlp().requires_grad_(False), nn.Linear(8, 2, False), nn.Linear(2, 1, False)
        nn.init.zeros_(self.b.weight)
    def forward(self, x):
        return self.base(x) + self.b(self.a(x))
model = Adapted()
model.load_state_dict({"a.weight": torch.randn(2, 8)}, strict=False)
fit(model), torch.save({"b.weight": model.b.weight}, "adapter.pt")
""",
    "idle experts and an unused head": """
class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts, self.unused, self.head = nn.ModuleList(mlp(8, 8) for _ in range(4)), mlp(), nn.Linear(8, 1)
    def forward(self, x):
        return self.head(sum(expert(x) * (number < 2) for number, expert in enumerate(self.experts[:3])))
fit(Mixture())
""",
    "reinforcement learning": """
actor, critic, temperature = mlp(), mlp(9), torch.zeros(1, requires_grad=True)
target = copy.deepcopy(critic)
optimizers = adam(critic.parameters()), adam(actor.parameters()), adam([temperature])
for step in range(16):
    x = xs[torch.randint(64, (8,))]
    with torch.no_grad():
        goal = x[:, :1] + target(torch.cat([x, actor(x)], 1))
    losses = (
        lambda: F.mse_loss(critic(torch.cat([x, x[:, :1]], 1)), goal),
        lambda: -critic(torch.cat([x, actor(x)], 1)).mean(),
        lambda: (temperature.exp() - 0.5).square().sum(),
    )
    for optimizer, loss in zip(optimizers, losses[: 3 if step % 2 else 1]):
        optimizer.zero_grad(), loss().backward(), optimizer.step()
    step % 10 == 9 and target.load_state_dict(critic.state_dict())
""",
    "differential privacy": """
model = mlp()
optimizer = adam(model.parameters())
for x, y in batches():
    sums = [torch.randn_like(one) * 0.01 for one in model.parameters()]
    for row, label in zip(x, y):
        model.zero_grad(), F.mse_loss(model(row), label).backward(), nn.utils.clip_grad_norm_(model.parameters(), 1)
        sums = [total + one.grad for total, one in zip(sums, model.parameters())]
    for total, one in zip(sums, model.parameters()):
        one.grad = total / 8
    optimizer.step()
""",
    "a frozen tower, a teacher and an evaluation": """
tower, head, teacher = mlp(8, 8).requires_grad_(False).eval(), mlp(), mlp().eval()
def evaluate():
    with torch.no_grad():
        head.eval()(xs), head.train()
fit(nn.Sequential(tower, head), data=((x, teacher(x)) for x, _ in batches()), after=evaluate)
""",
    "warm-up from 0, accumulation and a scaler": """
model, scaler = mlp(), torch.amp.GradScaler("cpu")
optimizer = adam(model.parameters())
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: max(0, min((step - 3) / 4, (11 - step) / 4)))
for number, (x, y) in enumerate(batches(3), 1):
    scaler.scale(F.mse_loss(model(x), y) / 2).backward()
    if number % 2 == 0:
        scaler.unscale_(optimizer), nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer), scaler.update(), optimizer.zero_grad(set_to_none=False), schedule.step()
""",
    "updates by hand": """
model = mlp()
for x, y in batches(shuffle=False, num_workers=2):
    model.zero_grad(), F.mse_loss(model(x), y).backward()
    for one in model.parameters():
        one.data.add_(one.grad, alpha=-0.05)
""",
}
HEALTHY_ON_TWO_RANKS = {
    "tensor parallelism": """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
fit(parallelize_module(mlp(), init_device_mesh("cpu", (2,)), {"0": ColwiseParallel(), "3": RowwiseParallel()}))
""",
    "local SGD on a batch that is sliced after loading": """
model, steps = mlp(), iter(range(1, 99))
def average():
    for one in model.parameters() if next(steps) % 3 == 0 else ():
        dist.all_reduce(one.data), one.data.div_(2)
fit(model, data=((x[rank::2], y[rank::2]) for x, y in batches(shuffle=False)), after=average, loss=nn.MSELoss())
""",
}
# By the code that each must get.
FAULTY = {
    "workers-repeat": """
class Stream(IterableDataset):
    __iter__ = lambda _: iter(rows)
fit(mlp(), data=DataLoader(Stream(), 8, num_workers=2))
""",
    "epochs-repeat": """
model, generator = mlp(), torch.Generator()
optimizer, loader = adam(model.parameters()), DataLoader(rows, 8, True, generator=generator)
for epoch in range(2):
    generator.manual_seed(1), fit(model, optimizer, loader)
""",
    "not-in-optimizer": """
model = mlp()
optimizer = adam(model.parameters())
model[3] = nn.Linear(16, 1)
fit(model, optimizer)
""",
    "no-gradient": """
from torch.utils.checkpoint import checkpoint
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = mlp(8, 8), nn.Linear(8, 1)
    def forward(self, x):
        return self.head(checkpoint(self.body, x, use_reentrant=True))
fit(Net())
""",
    "no-update": """
model = nn.Sequential(nn.Linear(8, 1, False)).bfloat16()
nn.init.uniform_(model[0].weight, 1, 2)
fit(model, adam(model.parameters(), 1e-5), ((x.bfloat16(), y.bfloat16()) for x, y in batches()))
""",
    "gradients-not-cleared": """
model = mlp()
first, second = adam(model[0].parameters()), adam(model[3].parameters())
fit(model, first, after=second.step)
""",
    "clipped-before-unscale": """
model, scaler = mlp(), torch.amp.GradScaler("cpu")
optimizer = adam(model.parameters())
for x, y in batches():
    scaler.scale(F.mse_loss(model(x), y)).backward(), nn.utils.clip_grad_norm_(model.parameters(), 1)
    scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
""",
    "schedule-ends-early": """
model = mlp()
optimizer = adam(model.parameters())
fit(model, optimizer, after=torch.optim.lr_scheduler.PolynomialLR(optimizer, 8).step)
""",
    "wrong-mode": """
model = mlp()
optimizer = adam(model.parameters())
for epoch in range(2):
    fit(model, optimizer, batches(1)), model.eval()
""",
    "loss-broadcasts": "fit(mlp(), loss=lambda output, y: (output - y[:, 0]).abs().mean())",
    "weights-not-loaded": """
model = mlp()
model.load_state_dict(nn.DataParallel(mlp()).state_dict(), strict=False), fit(model)
""",
    "saved-weights-differ": """
model = mlp()
fit(copy.deepcopy(model)), torch.save(model.state_dict(), "model.pt")
""",
}
# Other forms of those faults, after the code and a colon.
FAULTY |= {
    "not-in-optimizer: layers in a plain list": """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.head = [nn.Linear(8, 8)], nn.Linear(8, 1)
    def forward(self, x):
        return self.head(self.layers[0](x))
fit(Net())
""",
    "weights-not-loaded: a filter that keeps nothing": """
model, saved = mlp(), nn.DataParallel(mlp()).state_dict()
model.load_state_dict({name: saved[name] for name in model.state_dict() if name in saved}, strict=False), fit(model)
""",
}
FAULTY_ON_TWO_RANKS = {
    "replicas-diverge": """
model = mlp()
model[0].weight.register_hook(lambda gradient: (dist.all_reduce(own := gradient.clone()), own)[1])
fit(model, data=own_share())
""",
    "ranks-share-data": "fit(nn.parallel.DistributedDataParallel(mlp()))",
}
