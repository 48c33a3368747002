"""Faults of the training data: too-few-rows and wrong-columns."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from repro.check.batch_size import verl_sft_replicas
from repro.check.findings import WARNING, Finding, found
from repro.check.trainer import ask
from repro.plan.job import Job
from repro.plan.paths import resolve

# Enough to show that a batch fits, without reading all of a large file.
_READ_BYTES = 64 << 20
_TRAIN_FILES = ("data.train_files", "--data-path", "--train-file", "--train-data")


class Table(NamedTuple):
    path: str
    # None where there are too many to count.
    rows: int | None
    columns: list[str]
    failure: str | None = None


def tables(job: Job, *names: str) -> list[Table]:
    """All the files of that argument, or none where one cannot be judged."""
    argument = job.arguments.find(*names)
    paths = [resolve(item, job) for item in argument.items] if argument else []
    if not paths or not all(os.path.isfile(path) and os.access(path, os.R_OK) for path in paths):
        return []
    if all(path.endswith(".jsonl") for path in paths):
        return list(map(_json_lines, paths))
    shapes = ask(job, "parquet_shape", paths) if all(path.endswith(".parquet") for path in paths) else None
    return [Table(path, **{"rows": None, "columns": [], **shapes[path]}) for path in paths] if shapes else []


def _json_lines(path: str) -> Table:
    with open(path, "rb") as file:
        content = file.read(_READ_BYTES)
    lines = [line for line in content.split(b"\n") if line.strip()]
    rows = len(lines) if len(content) < _READ_BYTES else None
    try:
        return Table(path, rows, list(json.loads(lines[0])) if lines else [])
    except (ValueError, TypeError, RecursionError):
        return Table(path, rows, [], "its first line is not a JSON object" if rows else None)


def row_count(found_tables: list[Table]) -> int | None:
    counts = [table.rows for table in found_tables if table.rows is not None]
    return sum(counts) if counts and len(counts) == len(found_tables) else None


def data_faults(job: Job) -> Iterator[Finding]:
    arguments, training = job.arguments, tables(job, *_TRAIN_FILES)
    validation = tables(job, "data.val_files")
    name = next((argument.spelling for argument in [arguments.find(*_TRAIN_FILES)] if argument), "")
    for table in {table.path: table for table in (*training, *validation)}.values():
        about = name if table in training else "data.val_files"
        if table.failure:
            yield found("wrong-columns", f"{table.path} cannot be read: {table.failure}", about, fix="write it again")
        elif table.columns and (lacking := [key for key in _columns(job) if key not in table.columns]):
            message = f"{table.path} has no column {lacking[0]}, only {', '.join(map(str, table.columns[:20]))}"
            yield found("wrong-columns", message, about)

    batch, rows = arguments.find("data.train_batch_size", "--global-batch-size"), row_count(training)
    if batch and rows is not None and rows < (size := arguments.number(batch.name) or 0):
        # Some trainers with flags go round their data again.
        severity = WARNING if rows and batch.name.startswith("-") else None
        yield found(
            "too-few-rows", f"{name} has {rows} row(s), and {batch.spelling} is {size}", name, severity=severity
        )
    least = (verl_sft_replicas(arguments, job.world_size) or 1) * (
        arguments.number("data.micro_batch_size_per_gpu") or 0
    )
    if (rows := row_count(validation)) is not None and rows < least and arguments.find("model.partial_pretrain"):
        yield found(
            "too-few-rows",
            f"data.val_files has {rows} row(s), and the ranks' micro-batches take {least}",
            "data.val_files",
            consequence="verl crashes after the last step, before the last save",
        )


def _columns(job: Job) -> list[str]:
    arguments, trainer = job.arguments, job.trainer or ""
    if arguments.is_on("data.multiturn.enable") or trainer.endswith("verl.trainer.sft_trainer"):
        return [arguments.text("data.multiturn.messages_key", "data.messages_key") or "messages"]
    if arguments.find("data.custom_cls.path"):
        return []
    if trainer.endswith("fsdp_sft_trainer"):
        keys = (arguments.text("data.prompt_key") or "question", arguments.text("data.response_key") or "answer")
        return [key for key in keys if not key.startswith("[")]
    if trainer.endswith("verl.trainer.main_ppo"):
        return [arguments.text("data.prompt_key") or "prompt"]
    return ["conversations"] if "ocr2" in trainer else []
