"""MindSpeed-MM's trainer for DeepSeek-OCR-2, which takes Megatron's flags for its batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from repro.launch.trainers.family import Table
from repro.launch.trainers.megatron import Megatron

if TYPE_CHECKING:
    from repro.launch.job import Job


class DeepSeekOcr2(Megatron):
    names = r"(^|/)finetune_ocr2\.py$|^repro\.smoke\.deepseek_ocr2$"
    in_source = ""
    signature = ()
    inputs = ("--data-path",)

    def tables(self, job: Job) -> Iterator[Table]:
        return (table._replace(columns=("conversations",)) for table in super().tables(job))


FAMILY = DeepSeekOcr2()
