"""Stands in for torch_npu, which sends "cuda" to an NPU. This sends it to the CPU."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import torch

profiler = MagicMock()
torch.npu = SimpleNamespace(config=SimpleNamespace(), is_available=lambda: False)
_join, _to, _tensor = torch.distributed.init_process_group, torch.nn.Module.to, torch.tensor
torch.distributed.init_process_group = lambda backend: _join("gloo")
torch.nn.Module.to = lambda self, *how, **more: _to(self, *("cpu" if one == "cuda" else one for one in how), **more)
torch.tensor = lambda *data, device=None, **more: _tensor(*data, **more)
torch.cuda.set_device, torch.cuda.current_device = lambda _: None, lambda: "cpu"
