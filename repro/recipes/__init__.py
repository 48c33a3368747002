"""One module for each ported script, with its `Options` and its `plan(options, context)`."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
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
    summary: str
    # Where its own arguments start, as a script's do: at the first "positional" word, or at "any" that is no option.
    takes_arguments: str = ""
    # The flags that are not ours here, though the recipe has no such option.
    own_flags: tuple[str, ...] = ()


def load_recipe(name: str, cwd: Path | None = None) -> Recipe:
    """One of ours, or a file."""
    if name not in RECIPES:
        from repro.recipes.recipe_file import load_recipe_file

        return load_recipe_file(name, cwd or Path.cwd())
    module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    return Recipe(name, module.Options, module.plan, module.TRAINER, module.EXAMPLE, RECIPES[name])
