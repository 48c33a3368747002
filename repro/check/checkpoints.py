"""nothing-to-train: a checkpoint that is already at the run's end."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from repro.check.data import row_count, tables
from repro.check.findings import Finding, found
from repro.plan.job import Job
from repro.plan.paths import resolve

_TRACKER = "latest_checkpointed_iteration.txt"


def nothing_to_train(job: Job) -> Iterator[Finding]:
    for rule in (_verl, _megatron, _hugging_face, _epochs):
        yield from rule(job)


def _number_in(job: Job, folder: str | None, name: str, pattern: bytes = rb"\A\s*([0-9]{1,18})") -> int:
    with suppress(OSError), open(os.path.join(resolve(folder or "\n", job), name), "rb") as file:
        if match := re.search(pattern, file.read(1 << 16)):
            return int(match[1])
    return 0


def _finished(job: Job, name: str, step: int, last: int | None, fix: str) -> Iterator[Finding]:
    if step and last and step >= last:
        message = f"{job.arguments.text(name)} holds a checkpoint of step {step}, and the run ends at step {last}"
        yield found("nothing-to-train", message, name, fix=f"train for longer, or {fix}")


def _verl(job: Job) -> Iterator[Finding]:
    arguments, name = job.arguments, "trainer.default_local_dir"
    step = _number_in(job, arguments.text(name), _TRACKER)
    if not step or arguments.text("trainer.resume_mode") not in (None, "auto") or arguments.is_on("trainer.val_only"):
        return
    last, epochs = arguments.number("trainer.total_training_steps"), arguments.number("trainer.total_epochs")
    if not last and epochs and (batch := arguments.number("data.train_batch_size")):
        last = (row_count(tables(job, "data.train_files")) or 0) // batch * epochs
    yield from _finished(job, name, step, last, "use a fresh folder, or pass trainer.resume_mode=disable")


def _megatron(job: Job) -> Iterator[Finding]:
    if not job.arguments.is_on("--finetune") and not job.arguments.is_on("--skip-train"):
        step = _number_in(job, job.arguments.text("--load"), _TRACKER)
        yield from _finished(job, "--load", step, job.arguments.number("--train-iters"), "pass --finetune")


def _hugging_face(job: Job) -> Iterator[Finding]:
    name = "--resume-from-checkpoint"
    step = _number_in(job, job.arguments.text(name), "trainer_state.json", rb'"global_step":\s*([0-9]{1,18})')
    last = job.arguments.number("--max-steps")
    yield from _finished(job, name, step, last if last and last > 0 else None, "resume from an earlier checkpoint")


def _epochs(job: Job) -> Iterator[Finding]:
    first, last = job.arguments.number("--start-epoch"), job.arguments.number("--num-epochs")
    # Only icefall's trainers, which have --exp-dir, are known to count so.
    if first and last and first > last and job.arguments.find("--exp-dir"):
        message = f"--start-epoch {first} is past --num-epochs {last}"
        yield found("nothing-to-train", message, "--start-epoch", fix="raise --num-epochs, which is the last epoch")
