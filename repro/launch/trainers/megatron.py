"""Megatron-LM, and the trainers that take its flags: Megatron-DeepSpeed, MindSpeed and swift's `megatron`."""

from __future__ import annotations

from collections.abc import Iterator
from types import MappingProxyType
from typing import TYPE_CHECKING

from repro.launch.trainers.family import (
    Family,
    Fault,
    Resuming,
    RowCount,
    Table,
    at_the_end,
    data_parallel,
    multiple,
    saved_step,
    sizes,
)

if TYPE_CHECKING:
    from repro.launch.job import Job

_TENSOR, _PIPELINE = "--tensor-model-parallel-size", "--pipeline-model-parallel-size"
_MODEL_SIZES = (_TENSOR, _PIPELINE, "--context-parallel-size", "--ds-sequence-parallel-size")
_EXPERTS = "--expert-model-parallel-size"
_MICRO, _GLOBAL = "--micro-batch-size", "--global-batch-size"
# With these, the parallel sizes come from elsewhere, or the rules bend.
_OTHER_RULES = ("--use-mp-args-from-checkpoint-args", "--yaml-cfg", "--hetero-parallel")
_OTHER_BATCHES = ("--decrease-batch-size-if-needed", "--rampup-batch-size", "--use-multiparameter-send-recv")


class Megatron(Family):
    names = r"^megatron |(^|/)pretrain_(gpt|bert|t5|vlm|mamba|retro|ict)\w*\.py$"
    in_source = r"(?m)^\s*(from|import) megatron\b"
    signature: tuple[str, ...] = (_MICRO, _TENSOR, _PIPELINE, "--train-iters")
    inputs: tuple[str, ...] = ("--data-path", "--vocab-file", "--merge-file", "--tokenizer-model")
    parallel_sizes = (*_MODEL_SIZES, _EXPERTS, "--expert-tensor-parallel-size")
    deepspeed_keys = MappingProxyType({"train_batch_size": _GLOBAL, "train_micro_batch_size_per_gpu": _MICRO})

    def size_faults(self, job: Job) -> Iterator[Fault]:
        settings, world_size = job.settings, job.world_size
        has_unread_config = settings.find("--config") and not any(config.reader == "trainer" for config in job.configs)
        if settings.find(*_OTHER_RULES) or has_unread_config:
            return
        model = sizes(settings, *_MODEL_SIZES)
        yield from multiple(settings, "the number of processes", world_size, model)
        if settings.find(_MICRO) and not settings.find(*_OTHER_BATCHES):
            replicas = {"data-parallel size": data_parallel(world_size, model) or 1}
            yield from multiple(settings, _GLOBAL, settings.number(_GLOBAL), sizes(settings, _MICRO) | replicas)
        yield from multiple(settings, "the number of processes", world_size, sizes(settings, _EXPERTS, _PIPELINE))
        for total, size in (("--num-experts", _EXPERTS), ("--num-attention-heads", _TENSOR)):
            yield from multiple(settings, total, settings.number(total), sizes(settings, size))

    def finished(self, job: Job, rows: RowCount) -> Iterator[Fault]:
        if not job.settings.is_on("--finetune") and not job.settings.is_on("--skip-train"):
            step = saved_step(job, "--load", "latest_checkpointed_iteration.txt")
            yield from at_the_end(job, "--load", step, job.settings.number("--train-iters"), "pass --finetune")

    def resuming(self, job: Job, checkpoint: str) -> Resuming | None:
        if not (folder := job.settings.text("--save")):
            return None
        if folder == job.settings.text("--load"):
            return Resuming(())
        # They are for the model that the run starts from.
        return Resuming(("--load", folder), ("--finetune", "--no-load-optim", "--no-load-rng"))

    def tables(self, job: Job) -> Iterator[Table]:
        batch = job.settings.number(_GLOBAL) or 0
        # Some go round their data again.
        yield Table("--data-path", (), batch, f"{_GLOBAL} is {batch}", is_fatal=False)


FAMILY = Megatron()
