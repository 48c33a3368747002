"""Generates images of digits, their conversations as JSON Lines, and the config of a tiny model."""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from repro.errors import guarded
from repro.smoke.deepseek_ocr2 import flags, samples
from repro.smoke.files import replacing, write_text

# Five rows of three pixels for each digit, a row to an octal figure. A font file would vary between machines.
_GLYPHS = ("75557", "26227", "71747", "71717", "55711", "74717", "74757", "71122", "75757", "75717")
_SCALE = 2
_MODEL = {"dim": 48, "heads": 4, "encoder_layers": 1, "decoder_layers": 1}


def main() -> int:
    folder, args = Path(sys.argv[1]), flags.parse(sys.argv[2:])
    draw, lines = random.Random(0), []
    for index in range(512):
        text, path = f"{draw.randrange(10_000):04d}", folder / "data/images" / f"{index}.png"
        with replacing(path) as file:
            render(text, draw.getrandbits(32)).save(file, "PNG")
        turns = [
            {"role": samples.USER, "content": "Free OCR.", "images": [str(path)]},
            {"role": samples.ASSISTANT, "content": text},
        ]
        lines.append(json.dumps({"id": index, "conversations": turns}) + "\n")
    write_text(folder / "data/output.jsonl", "".join(lines))
    write_text(folder / "model/config.json", json.dumps(_MODEL))
    samples.read(args.data_path, args.seq_length)
    return 0


def render(text: str, seed: int) -> Image.Image:
    """Dark digits on noisy paper, one to a patch of the vision encoder."""
    noise = np.random.RandomState(seed)
    ink = np.zeros((samples.HEIGHT, samples.WIDTH))
    for position, digit in enumerate(text):
        glyph = np.array([[int(row) >> shift & 1 for shift in (2, 1, 0)] for row in _GLYPHS[int(digit)]])
        top, left = 2 + noise.randint(2), position * samples.PATCH_WIDTH + 3
        ink[top : top + 5 * _SCALE, left : left + 3 * _SCALE] = np.kron(glyph, np.ones((_SCALE, _SCALE)))
    return Image.fromarray((225 - 190 * ink + noise.randint(-20, 21, ink.shape)).astype(np.uint8))


if __name__ == "__main__":
    sys.exit(guarded(main))
