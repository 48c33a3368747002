"""verl's SFT trainers: `fsdp_sft_trainer`, and from 0.7.1 `sft_trainer`, which has `model.path`."""

from __future__ import annotations

from collections.abc import Iterator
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

BATCH, TRAINING, VALIDATION = "data.train_batch_size", "data.train_files", "data.val_files"
_OUTPUT, _MICRO = "trainer.default_local_dir", "data.micro_batch_size_per_gpu"
_SEQUENCE = "ulysses_sequence_parallel_size"
_ENGINE_SIZES = ("ulysses_sequence", "ulysses", "tensor_model", "pipeline_model", "context")


class VerlSft(Family):
    names = r"(^|/)verl[./]trainer[./](fsdp_)?sft_trainer(\.py)?$|^repro\.smoke\.retool_sft$"
    signature: tuple[str, ...] = (_MICRO, "model.partial_pretrain", "data.multiturn.enable")
    inputs: tuple[str, ...] = (TRAINING, VALIDATION, "model.partial_pretrain", "model.path")
    default_output = (_OUTPUT, "checkpoints")
    reads_exponents = True
    parallel_sizes: tuple[str, ...] = (_SEQUENCE, *(f"engine.{kind}_parallel_size" for kind in _ENGINE_SIZES))

    def _replicas(self, job: Job) -> int:
        return data_parallel(job.world_size, sizes(job.settings, *self.parallel_sizes)) or 1

    def size_faults(self, job: Job) -> Iterator[Fault]:
        settings = job.settings
        yield from multiple(settings, "the number of processes", job.world_size, sizes(settings, *self.parallel_sizes))
        # The newer trainer sizes its micro-batches itself unless it is told not to.
        is_dynamic = settings.is_on("data.use_dynamic_bsz") or (
            settings.find("model.path") and not settings.find("data.use_dynamic_bsz")
        )
        shares = {"data-parallel size": self._replicas(job), **({} if is_dynamic else sizes(settings, _MICRO))}
        yield from multiple(settings, BATCH, settings.number(BATCH), shares)
        if (settings.number(_SEQUENCE) or 1) > 1 and not settings.is_on("use_remove_padding"):
            message = f"{_SEQUENCE} above 1 needs use_remove_padding"
            yield Fault(message, settings.find(_SEQUENCE), "add use_remove_padding=true")

    def finished(self, job: Job, rows: RowCount) -> Iterator[Fault]:
        settings = job.settings
        step = saved_step(job, _OUTPUT, "latest_checkpointed_iteration.txt")
        if not step or settings.text("trainer.resume_mode") not in (None, "auto") or settings.is_on("trainer.val_only"):
            return
        last, epochs = settings.number("trainer.total_training_steps"), settings.number("trainer.total_epochs")
        if not last and epochs and (batch := settings.number(BATCH)):
            last = (rows(TRAINING) or 0) // batch * epochs
        yield from at_the_end(job, _OUTPUT, step, last, "use a fresh folder, or pass trainer.resume_mode=disable")

    def resuming(self, job: Job, checkpoint: str) -> Resuming | None:
        return Resuming(("trainer.resume_mode=auto",))

    def tables(self, job: Job) -> Iterator[Table]:
        settings, columns = job.settings, self.columns(job)
        batch = settings.number(BATCH) or 0
        yield Table(TRAINING, columns, batch, f"{BATCH} is {batch}")
        if settings.find("model.path"):
            yield Table(VALIDATION, columns, batch, f"{BATCH} is {batch}", "the validation loss is NaN", False)
        else:
            least = self._replicas(job) * (settings.number(_MICRO) or 0)
            crash = "verl crashes after the last step, before the last save"
            yield Table(VALIDATION, columns, least, f"the ranks' micro-batches take {least}", crash)

    def columns(self, job: Job) -> tuple[str, ...]:
        settings = job.settings
        if settings.find("data.custom_cls.path"):
            return ()
        if settings.is_on("data.multiturn.enable") or (job.trainer or "").endswith("trainer.sft_trainer"):
            return (settings.text("data.multiturn.messages_key", "data.messages_key") or "messages",)
        if not job.is_recognised:
            return ()
        keys = (settings.text("data.prompt_key") or "question", settings.text("data.response_key") or "answer")
        return tuple(key for key in keys if not key.startswith("["))


FAMILY = VerlSft()
