"""Reading OCR conversations from JSON Lines. Text is tokenised as bytes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from repro.errors import ReproError

USER, ASSISTANT = "<|User|>", "<|Assistant|>"
HEIGHT, WIDTH, PATCH_WIDTH = 16, 48, 12
END_OF_TURN, VOCABULARY_SIZE = 256, 257
SAMPLE_LIMIT = 20_000


class Sample(NamedTuple):
    image_path: str
    tokens: list[int]
    is_trained: list[bool]


def read(path: Path, seq_length: int) -> list[Sample]:
    found, number = [], 1
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if number > SAMPLE_LIMIT:
                    raise ReproError(f"{path} has over {SAMPLE_LIMIT:,} lines, the limit of a smoke run; pass a sample")
                if line.strip():
                    found.append(_sample(line, seq_length))
    except OSError as error:
        raise ReproError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ReproError(f"{path} is not UTF-8; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ReproError(f"{path}:{number}: broken JSON: {error.msg}; each line must hold one whole object") from None
    except ValueError as error:
        raise ReproError(f"{path}:{number}: {error}") from None
    except (LookupError, TypeError, AttributeError):
        raise ReproError(
            f"{path}:{number}: expected `conversations`, a list of role and content with one image"
        ) from None
    if not found:
        raise ReproError(f"{path} holds no conversation")
    return found


def _sample(line: str, seq_length: int) -> Sample:
    turns = json.loads(line)["conversations"]
    tokens, is_trained = [], []
    for turn in turns:
        if turn["role"] not in (USER, ASSISTANT):
            raise ValueError(f"the role {turn['role']!r} is neither {USER} nor {ASSISTANT}")
        written = [*turn["content"].encode(), END_OF_TURN]
        tokens += written
        is_trained += [turn["role"] == ASSISTANT] * len(written)
    if not any(is_trained[:seq_length]):
        raise ValueError(f"no {ASSISTANT} text lies within --seq-length {seq_length}")
    image_path = turns[0]["images"][0]
    if not Path(image_path).is_file():
        raise ValueError(f"the image {image_path} does not exist; paths start from the working directory")
    return Sample(image_path, tokens[:seq_length], is_trained[:seq_length])


def read_image(path: str) -> NDArray[np.float32]:
    """Ink is positive, and paper near zero."""
    try:
        with Image.open(path) as image:
            return (1 - np.asarray(image.convert("L").resize((WIDTH, HEIGHT))) / 225).astype(np.float32)
    except (OSError, Image.DecompressionBombError) as error:
        raise ReproError(f"cannot read the image {path}: {error}") from None
