"""Patches become visual tokens, and a causal decoder continues them with text."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional

from repro.smoke.attention import SelfAttention, feed_forward
from repro.smoke.deepseek_ocr2.samples import HEIGHT, PATCH_WIDTH, VOCABULARY_SIZE, WIDTH

_PATCHES = WIDTH // PATCH_WIDTH


class Block(nn.Module):
    def __init__(self, dim: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.attention = SelfAttention(dim, heads, causal)
        self.feed_forward = feed_forward(dim, 2 * dim)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(x)
        return x + self.feed_forward(x)


class Decoder(nn.Module):
    def __init__(self, dim: int, heads: int, layers: int, seq_length: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY_SIZE, dim)
        nn.init.normal_(self.embed.weight, std=0.1)
        self.positions = nn.Parameter(0.5 * torch.randn(_PATCHES + seq_length, dim))
        self.blocks = nn.Sequential(*(Block(dim, heads, causal=True) for _ in range(layers)))
        self.predict = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, VOCABULARY_SIZE))

    def forward(self, visual: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """The logits of each of `tokens`, from all that comes before it."""
        x = torch.cat([visual, self.embed(tokens[:, :-1])], 1)
        return self.predict(self.blocks(x + self.positions[: x.shape[1]])[:, _PATCHES - 1 :])


class Reader(nn.Module):
    def __init__(self, seq_length: int, dim: int, heads: int, encoder_layers: int, decoder_layers: int) -> None:
        super().__init__()
        # What all images share would drown what tells them apart.
        self.register_buffer("mean_image", torch.zeros(HEIGHT, WIDTH))
        # Named for upstream's three --freeze flags.
        self.tokenizer = nn.Conv2d(1, dim, (HEIGHT, PATCH_WIDTH), stride=PATCH_WIDTH)
        self.vis_encoder = nn.Sequential(
            *(Block(dim, heads, causal=False) for _ in range(encoder_layers)), nn.LayerNorm(dim)
        )
        self.projector = nn.Linear(dim, dim)
        self.decoder = Decoder(dim, heads, decoder_layers, seq_length)

    def forward(self, images: torch.Tensor, tokens: torch.Tensor, is_trained: torch.Tensor) -> torch.Tensor:
        """The summed loss of the assistant's tokens."""
        patches = self.tokenizer(3 * (images - self.mean_image).unsqueeze(1)).flatten(2).transpose(1, 2)
        logits = self.decoder(self.projector(self.vis_encoder(patches)).float(), tokens)
        losses = functional.cross_entropy(logits.flatten(0, 1).float(), tokens.flatten(), reduction="none")
        return (losses * is_trained.flatten()).sum()
