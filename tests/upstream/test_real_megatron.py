"""Real megatron-core on gloo: its DDP, its optimizers and its backward pass."""

import pytest

from repro.analysis.tolerance import compare_values
from repro.analysis.wording import message_of
from repro.record.store import Store
from tests.support.project import succeeded
from tests.support.tools import upstream
from tests.support.trainers import PYTHON, ranks

pytestmark = pytest.mark.cpu
TRAINER = """
import os, sys, torch
rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 0))
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 15), torch.nn.Tanh(), torch.nn.Linear(15, 3))
data, is_sharded = torch.randn(6, 8, 8), "sharded" in sys.argv
if not world:
    optimizer = torch.optim.AdamW(model.parameters(), 0.05, weight_decay=0)
    for x in data:
        (model(x) - x[:, :3]).square().mean().backward(), torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step(), optimizer.zero_grad()
    sys.exit()
import on_a_cpu
torch.distributed.init_process_group("gloo")
from megatron.core import distributed, optimizer as optimizers, parallel_state, transformer
from megatron.core.pipeline_parallel import schedules
parallel_state.initialize_model_parallel()
model.config = config = transformer.TransformerConfig(
    num_layers=1, hidden_size=8, num_attention_heads=1, deallocate_pipeline_outputs=True
)
layout = {"use_distributed_optimizer": is_sharded}
model = distributed.DistributedDataParallel(config, distributed.DistributedDataParallelConfig(**layout), model)
settings = optimizers.OptimizerConfig(lr=0.05, weight_decay=0, clip_grad=0.1, **layout)
optimizer = optimizers.get_megatron_optimizer(settings, [model])
config.grad_scale_func = optimizer.scale_loss
for batch in data:
    model.zero_grad_buffer(), optimizer.zero_grad()
    x = batch.chunk(world)[rank]
    schedules.backward_step(None, (model(x) - x[:, :3]).square().mean(), None, None, config)
    model.finish_grad_sync(), optimizer.step()
"""
# Megatron asks for CUDA by name.
ON_A_CPU = """
import torch
torch.cuda.current_device, torch.cuda.synchronize = lambda: "cpu", lambda *_: None
class OnCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if str(kwargs.get("device")).startswith("cuda"):
            kwargs["device"] = "cpu"
        result = function(*args, **kwargs)
        is_a_type = function is torch.Tensor.type and isinstance(result, str)
        return result.replace("torch.", "torch.cuda.") if is_a_type else result
OnCpu().__enter__()
"""


def recorded(project, *command):
    succeeded(project.repro("run", "--probe=modules", "--steps=4", *command, env={"PYTHONPATH": upstream("megatron")}))
    return Store(project.path, {}).find("last")


@pytest.mark.parametrize(("count", "layout"), [(1, "whole"), (2, "sharded")])
def test_it_trains_as_plain_torch_does(project, next_port, count, layout):
    project.write("train.py", TRAINER), project.write("on_a_cpu.py", ON_A_CPU)
    found = compare_values(recorded(project, *ranks(count, next_port()), layout), recorded(project, *PYTHON))
    assert (found.outcome, found.steps) == ("close", 4), message_of(found)
    assert {"loss", "gradient", "parameter"} <= found.coverage.compared
