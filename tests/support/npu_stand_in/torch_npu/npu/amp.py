"""The stand-in's gradient scaler."""

import functools

import torch

GradScaler = functools.partial(torch.amp.GradScaler, "npu")
