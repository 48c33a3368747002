"""The stand-in's gradient scaler. Like torch_npu's, it has a `scale` and a `step` of its own."""

import inspect

import torch

_scale, _step = (inspect.unwrap(method) for method in (torch.amp.GradScaler.scale, torch.amp.GradScaler.step))


class GradScaler(torch.amp.GradScaler):
    def __init__(self, **settings):
        super().__init__("npu", **settings)

    def scale(self, outputs):
        return _scale(self, outputs)

    def step(self, optimizer, *args, **kwargs):
        return _step(self, optimizer, *args, **kwargs)
