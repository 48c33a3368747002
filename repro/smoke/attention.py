"""The self-attention that the tiny torch models share."""

from __future__ import annotations

import torch
from torch import nn


class SelfAttention(nn.Module):
    """With its own layer norm. Plain matrix products run, and are deterministic, on every device."""

    def __init__(self, dim: int, heads: int, causal: bool = False) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.norm = nn.LayerNorm(dim)
        self.project_in = nn.Linear(dim, 3 * dim)
        self.project_out = nn.Linear(dim, dim)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, dim = x.shape
        projected = self.project_in(self.norm(x)).reshape(batch, length, 3, self.heads, dim // self.heads)
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind(0)
        scores = query @ key.transpose(-1, -2) * (dim // self.heads) ** -0.5
        if self.causal:
            scores = scores + torch.full((length, length), float("-inf")).triu(1).to(x.device)
        return self.project_out((scores.softmax(-1) @ value).transpose(1, 2).reshape(batch, length, dim))


def feed_forward(dim: int, hidden_dim: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, hidden_dim), nn.SiLU(), nn.Linear(hidden_dim, dim))
