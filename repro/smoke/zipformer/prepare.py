"""Generates the audio and its lhotse cut manifests. Each recording climbs a scale, so masked notes can be inferred."""

from __future__ import annotations

import gzip
import json
import random
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np

from repro.errors import guarded
from repro.smoke.files import replacing
from repro.smoke.zipformer import flags
from repro.smoke.zipformer.cuts import TRAIN_MANIFEST, VALID_MANIFEST, read_manifest

_SAMPLE_RATE, _SAMPLES_PER_LABEL, _NOTES = 16000, 320, 8


def main() -> int:
    folder, args = Path(sys.argv[1], "data"), flags.parse(sys.argv[2:])
    for manifest, name, count in ((TRAIN_MANIFEST, "train", 256), (VALID_MANIFEST, "valid", 16)):
        cuts = (_write_recording(folder / "audio" / f"{name}-{index}.wav") for index in range(count))
        with replacing(folder / manifest) as file:
            file.write(gzip.compress("".join(json.dumps(cut) + "\n" for cut in cuts).encode(), mtime=0))
        read_manifest(args.manifest_dir / manifest, args)
    return 0


def _write_recording(path: Path) -> dict[str, Any]:
    draw = random.Random(path.name)
    first_note, offset, frames = draw.randrange(_NOTES), draw.randrange(12), draw.randrange(100, 116)
    labels = (first_note + (np.arange(frames) + offset) // 12) % _NOTES
    pitch = np.repeat(400.0 * (labels + 1), _SAMPLES_PER_LABEL)
    noise = np.random.RandomState(draw.getrandbits(32)).normal(0, 0.05, len(pitch))
    samples = np.round(12000 * (np.sin(2 * np.pi * np.arange(len(pitch)) * pitch / _SAMPLE_RATE) + noise))
    with replacing(path) as file, wave.open(file, "wb") as recording:
        recording.setparams((1, 2, _SAMPLE_RATE, len(samples), "NONE", ""))
        recording.writeframes(samples.astype("<i2").tobytes())
    duration = len(samples) / _SAMPLE_RATE
    return {
        "id": path.stem,
        "type": "MonoCut",
        "start": 0,
        "duration": duration,
        "channel": 0,
        "supervisions": [],
        "recording": {
            "id": path.stem,
            "sources": [{"type": "file", "channels": [0], "source": str(path)}],
            "sampling_rate": _SAMPLE_RATE,
            "num_samples": len(samples),
            "duration": duration,
            "channel_ids": [0],
        },
        "custom": {"kmeans": " ".join(map(str, labels))},
    }


if __name__ == "__main__":
    sys.exit(guarded(main))
