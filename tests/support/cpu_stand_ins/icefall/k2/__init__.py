"""Stands in for k2, whose wheels need an old torch, and puts gloo in NCCL's place. Zipformer uses its activations."""

import torch

with_cuda = False


def _swoosh(shift, offset):
    def forward(x):
        return torch.nn.functional.softplus(x - shift) - 0.08 * x - offset

    return forward, forward, lambda x: (forward(x), torch.sigmoid(x - shift) - 0.08)


swoosh_l, swoosh_l_forward, swoosh_l_forward_and_deriv = _swoosh(4.0, 0.035)
swoosh_r, swoosh_r_forward, swoosh_r_forward_and_deriv = _swoosh(1.0, 0.313261687)


def __getattr__(name):
    """The classes in icefall's annotations."""
    if name[0].isupper():
        return type(name, (), {})
    raise AttributeError(name)


_join, _wrap = torch.distributed.init_process_group, torch.nn.parallel.DistributedDataParallel.__init__
torch.distributed.init_process_group = lambda _, **options: _join("gloo", **options)
torch.nn.parallel.DistributedDataParallel.__init__ = lambda self, model, device_ids, **more: _wrap(self, model, **more)
