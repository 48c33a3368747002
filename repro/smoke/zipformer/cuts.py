"""Reading lhotse cut manifests, and grouping their cuts into batches."""

from __future__ import annotations

import gzip
import json
import random
import wave
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from repro.errors import ReproError

TRAIN_MANIFEST = "librilight_cuts_small.jsonl.gz"
VALID_MANIFEST = "librispeech_cuts_dev-clean.jsonl.gz"
CUT_LIMIT = 20_000


class Cut(NamedTuple):
    id: str
    path: str
    start: float
    duration: float
    labels: tuple[int, ...]


def read_manifest(path: Path, args: Namespace) -> list[Cut]:
    cuts, number = [], 1
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if number > CUT_LIMIT:
                    raise ReproError(f"{path} has over {CUT_LIMIT:,} cuts, the limit of a smoke run; pass a sample")
                if line.strip():
                    cuts.append(_cut(line, args))
    except (OSError, EOFError) as error:
        raise ReproError(f"cannot read the manifest {path}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ReproError(f"{path}:{number}: not a cut with a recording and custom.kmeans: {error}") from None
    kept = [cut for cut in cuts if args.min_keep_size <= cut.duration * args.sample_rate <= args.max_keep_size]
    if not kept:
        raise ReproError(f"{path} has no cut between --min-keep-size and --max-keep-size samples long")
    return kept


def _cut(line: str, args: Namespace) -> Cut:
    fields = json.loads(line)
    labels = tuple(map(int, fields["custom"]["kmeans"].split()))
    if not 0 <= min(labels) <= max(labels) < args.num_classes[0]:
        raise ValueError(f"its labels do not fit --num-classes {args.num_classes[0]}")
    source = fields["recording"]["sources"][0]["source"]
    return Cut(str(fields["id"]), source, float(fields["start"]), float(fields["duration"]), labels)


def global_batches(cuts: Sequence[Cut], args: Namespace, world_size: int, epoch: int) -> list[list[Cut]]:
    """Batches of --max-duration seconds for each rank. They depend only on that product, not on who shares them."""
    order = list(cuts)
    if args.shuffle:
        random.Random(f"{args.seed} {epoch}").shuffle(order)
    batches: list[list[Cut]] = [[]]
    seconds = 0.0
    for cut in order:
        # Attention's cost grows with the square of the length.
        cost = cut.duration + (cut.duration**2 / args.quadratic_duration if args.quadratic_duration else 0)
        if seconds + cost > args.max_duration * world_size and len(batches[-1]) >= world_size:
            batches.append([])
            seconds = 0.0
        batches[-1].append(cut)
        seconds += cost
    return [batch for batch in batches if len(batch) >= world_size]


def read_audio(cut: Cut, samples: int, args: Namespace) -> NDArray[np.float32]:
    try:
        with wave.open(cut.path) as recording:
            if recording.getparams()[:3] != (1, 2, args.sample_rate):
                raise wave.Error(f"it is not 16-bit mono at {args.sample_rate:.0f} Hz")
            recording.setpos(round(cut.start * args.sample_rate))
            audio = np.frombuffer(recording.readframes(samples), "<i2") / 32768
    except (OSError, EOFError, wave.Error) as error:
        raise ReproError(f"cannot read {cut.path} as WAV, the one format of the smoke trainer: {error}") from None
    if args.do_normalize:
        audio = (audio - audio.mean()) / (audio.std() + 1e-5)
    return np.pad(audio, (0, samples - len(audio))).astype(np.float32)


def draw_mask(cut: Cut, frames: int, args: Namespace, epoch: int) -> NDArray[np.bool_]:
    """Spans that may overlap. A cut's mask does not depend on its rank or its batch."""
    draw = random.Random(f"{args.seed} {epoch} {cut.id}")
    mask = np.zeros(frames, bool)
    for _ in range(max(1, round(args.mask_prob * frames / args.mask_length))):
        start = draw.randrange(max(1, frames - args.mask_length))
        mask[start : start + args.mask_length] = True
    return mask
