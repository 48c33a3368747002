"""A sketch is linear, and keeps distances."""

import math

import pytest

from repro.probe import sketches
from repro.probe.of_torch import Torch
from tests.support.tools import need_package

pytestmark = pytest.mark.cpu


@pytest.fixture
def torch():
    need_package("torch")
    import torch

    torch.manual_seed(0)
    return torch


@pytest.mark.parametrize("size", [1, 30, 1000, 9_000_001])
def test_the_sketches_of_shards_add_up(torch, size):
    whole, cut, of = torch.randn(size + 1), size // 3 + 1, sketches.Sketches(Torch(torch)).of
    assert torch.allclose(of(whole[:cut]) + of(whole[cut:], cut), of(whole), atol=1e-4 * math.sqrt(size))


def test_a_change_that_keeps_the_norm_shows_at_its_size(torch):
    x, of = torch.randn(62, 310), sketches.Sketches(Torch(torch)).of
    for other in (-x, x.flip(0), x.flip(1), x.T, x + 0.01, x + 0.01 * torch.randn(62, 1) * torch.randn(310)):
        difference = x.reshape(-1) - other.reshape(-1)
        estimate = (of(x.reshape(-1)) - of(other.reshape(-1))).norm() / math.sqrt(sketches.ROUNDS)
        assert 0.3 < estimate / difference.norm() < 3
