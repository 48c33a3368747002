"""One module for each ported script, with its `Options` and its `plan(options, context)`."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

RECIPES = {
    "zipformer": "icefall's Zipformer pre-training, on several nodes",
    "retool-sft": "verl's multi-turn SFT of Qwen3-4B, on Ascend",
    "deepseek-ocr2": "MindSpeed-MM's fine-tuning of DeepSeek-OCR-2, on Ascend",
    "pglbox": "PaddleRec's PGLBox graph training",
}


class Recipe(NamedTuple):
    name: str
    options: type[Any]
    plan: Callable[..., Any]
    # The upstream trainer's path within its checkout.
    trainer: str
    example: str


def load_recipe(name: str) -> Recipe:
    module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    return Recipe(name, module.Options, module.plan, module.TRAINER, module.EXAMPLE)
