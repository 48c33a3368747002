"""A convolutional front end, then encoder stacks that each work at their own frame rate and width."""

from __future__ import annotations

from argparse import Namespace

import torch
from torch import nn
from torch.nn import functional

from repro.smoke.attention import SelfAttention, feed_forward


class EncoderLayer(nn.Module):
    def __init__(self, dim: int, hidden_dim: int, heads: int, kernel: int) -> None:
        super().__init__()
        self.attention = SelfAttention(dim, heads)
        self.norm = nn.LayerNorm(dim)
        self.depthwise = nn.Conv1d(dim, dim, kernel | 1, padding=kernel // 2, groups=dim)
        self.pointwise = nn.Linear(dim, dim)
        self.feed_forward = feed_forward(dim, hidden_dim)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(x)
        x = x + self.pointwise(functional.silu(self.depthwise(self.norm(x).transpose(1, 2)).transpose(1, 2)))
        return x + self.feed_forward(x)


class EncoderStack(nn.Module):
    def __init__(self, args: Namespace, index: int) -> None:
        super().__init__()
        dim, self.factor = args.encoder_dim[index], args.downsampling_factor[index]
        self.resize = nn.Linear(args.encoder_dim[max(0, index - 1)], dim)
        sizes = (dim, args.feedforward_dim[index], args.num_heads[index], args.cnn_module_kernel[index])
        self.layers = nn.Sequential(*(EncoderLayer(*sizes) for _ in range(args.num_encoder_layers[index])))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.resize(x)
        batch, frames, dim = x.shape
        grouped = functional.pad(x, (0, 0, 0, -frames % self.factor)).reshape(batch, -1, self.factor, dim)
        slow = grouped.mean(2)
        # The stack adds only what it learned, so detail at the full rate bypasses it.
        return (grouped + (self.layers(slow) - slow).unsqueeze(2)).reshape(batch, -1, dim)[:, :frames]


class MaskedPredictor(nn.Module):
    def __init__(self, args: Namespace) -> None:
        super().__init__()
        self.feature_grad_mult = args.feature_grad_mult
        self.hop = args.sample_rate / args.label_rate
        self.front_end = nn.Sequential()
        channels, self.stride = 1, 1
        for width, kernel, stride in args.conv_feature_layers:
            self.front_end.extend([nn.Conv1d(channels, width, kernel, stride), nn.GELU()])
            channels, self.stride = width, self.stride * stride
        self.embed = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, args.encoder_dim[0]), nn.Dropout(args.dropout_input)
        )
        self.mask_embedding = nn.Parameter(0.1 * torch.randn(args.encoder_dim[0]))
        self.stacks = nn.Sequential(*(EncoderStack(args, index) for index in range(len(args.encoder_dim))))
        self.classify = nn.Sequential(
            nn.LayerNorm(args.encoder_dim[-1]), nn.Linear(args.encoder_dim[-1], args.num_classes[0])
        )

    def forward(self, audio: torch.Tensor, labels: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """The summed loss of the masked frames. `labels` and `mask` are at the label rate."""
        features = self.front_end(audio.unsqueeze(1)).transpose(1, 2)
        features = self.feature_grad_mult * features + (1 - self.feature_grad_mult) * features.detach()
        # Give each label the frame that covers it.
        frames = (torch.arange(labels.shape[1]) * self.hop / self.stride).long().clamp(max=features.shape[1] - 1)
        x = self.embed(features.index_select(1, frames.to(audio.device)))
        logits = self.classify(self.stacks(torch.where(mask.unsqueeze(-1), self.mask_embedding, x)))
        losses = functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
        return (losses * mask.flatten()).sum()
