"""The flags of MindSpeed-MM's finetune_ocr2.py."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from repro.smoke.flags import Parser, non_negative_number, positive_integer

_SWITCHES = ("--no-shuffle", "--trust-remote-code", "--profiling", "--log_tps")
_FREEZES = ("--freeze-tokenizer", "--freeze-vis-encoder", "--freeze-decoder")


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = Parser("deepseek-ocr2")
    parser.add_all(int, num_workers=0, seed=42)
    parser.add_all(positive_integer, micro_batch_size=1, global_batch_size=8, train_iters=1000, seq_length=2048)
    parser.add_all(non_negative_number, lr=1e-6, clip_grad=0, weight_decay=0.01, warmup_ratio=0)
    parser.add_all(Path, data_dir=None, processor_path=None)
    for flag in ("--data-path", "--load", "--save"):
        parser.add_argument(flag, type=Path, required=True)
    for flag in (*_SWITCHES, *_FREEZES):
        parser.add_argument(flag, action="store_true")
    return parser.parse_args(sys.argv[1:] if argv is None else argv)
