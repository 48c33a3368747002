"""The training loop, with upstream's iteration lines. Unlike upstream it saves, and `--load` of that folder resumes."""

from __future__ import annotations

import json
import random
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch

from repro.errors import ReproError
from repro.messages import counted
from repro.smoke.deepseek_ocr2 import flags, samples
from repro.smoke.deepseek_ocr2.model import Reader
from repro.smoke.deepseek_ocr2.samples import Sample
from repro.smoke.files import write_text
from repro.smoke.torch_job import (
    Job,
    check_finite,
    cosine_schedule,
    load_state,
    load_weights,
    pad_rows,
    set_learning_rate,
    start_job,
)

_SAVE_INTERVAL = 25
_CONFIG, _STATE = "config.json", "model.pt"


def main() -> int:
    args = flags.parse()
    with start_job(args.seed) as job:
        if args.global_batch_size % (args.micro_batch_size * job.world_size):
            raise ReproError(
                f"--global-batch-size {args.global_batch_size} must be a multiple of "
                f"--micro-batch-size {args.micro_batch_size} x {counted(job.world_size, 'rank')}"
            )
        job.say(f"Training started: {job}")
        Trainer(args, job).run()
    return 0


class Trainer:
    def __init__(self, args: Namespace, job: Job) -> None:
        self.args, self.job = args, job
        self.samples = samples.read(args.data_path, args.seq_length)
        if not args.no_shuffle:
            random.Random(args.seed).shuffle(self.samples)
        try:
            self.sizes = json.loads((args.load / _CONFIG).read_text())
            self.model = Reader(args.seq_length, **self.sizes).to(job.device)
        except (OSError, ValueError, TypeError):
            raise ReproError(
                f"--load {args.load} has no {_CONFIG} of a smoke run; the last one saved in {args.save}"
            ) from None
        self.model.mean_image.copy_(_images([sample.image_path for sample in self.samples[:256]]).mean(0))
        for part in ("tokenizer", "vis_encoder", "decoder"):
            getattr(self.model, part).requires_grad_(not getattr(args, f"freeze_{part}"))
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), args.lr, (0.9, 0.95), weight_decay=args.weight_decay
        )
        self.done = 0
        if (args.load / _STATE).exists():
            state = load_state(args.load / _STATE)
            load_weights(self.model, state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.done = state["iteration"]
        self.replicated = job.replicate(self.model)

    def run(self) -> None:
        args = self.args
        if self.done >= args.train_iters:
            raise ReproError(f"{args.load} has had {self.done} iterations, so nothing would train; raise --train-iters")
        began, tokens = time.perf_counter(), 0
        for count, iteration in enumerate(range(self.done + 1, args.train_iters + 1), 1):
            first = (iteration - 1) * args.global_batch_size
            batch = [self.samples[index % len(self.samples)] for index in range(first, first + args.global_batch_size)]
            set_learning_rate(self.optimizer, self._learning_rate(iteration - 1))
            loss, norm = self._step(batch)
            check_finite(loss, iteration)
            tokens += sum(len(sample.tokens) for sample in batch)
            elapsed = time.perf_counter() - began
            fields = [
                f"iteration {iteration:8d}/{args.train_iters:8d}",
                f"learning rate: {self._learning_rate(iteration):.6E}",
                f"global batch size: {args.global_batch_size:5d}",
                f"loss: {loss:.6E}",
                *([] if norm is None else [f"grad norm: {norm:.6E}"]),
                # Upstream's meanings: a running mean, and tokens per second.
                f"elapsed time per iteration: {elapsed / count * 1000:.2f}",
                *([f"tokens per sample: {tokens / elapsed}"] if args.log_tps else []),
            ]
            self.job.say(" | ".join(fields))
            if iteration % _SAVE_INTERVAL == 0 or iteration == args.train_iters:
                self._save(iteration)

    def _learning_rate(self, updates: int) -> float:
        return self.args.lr * cosine_schedule(updates, self.args.train_iters, self.args.warmup_ratio)

    def _step(self, batch: list[Sample]) -> tuple[float, float | None]:
        job, size = self.job, self.args.micro_batch_size
        own, trained_tokens, total = (
            batch[job.rank :: job.world_size],
            sum(sum(sample.is_trained) for sample in batch),
            0.0,
        )
        self.optimizer.zero_grad()
        for start in range(0, len(own), size):
            paths, tokens, is_trained = zip(*own[start : start + size], strict=True)
            with self.replicated.no_sync() if start + size < len(own) else nullcontext():
                with job.autocast(torch.bfloat16):
                    loss = self.replicated(
                        *(tensor.to(job.device) for tensor in (_images(paths), pad_rows(tokens), pad_rows(is_trained)))
                    )
                # DDP averages the ranks' gradients, and each token of the global batch should count alike.
                (loss * (job.world_size / trained_tokens)).backward()
            total += loss.item()
        clip = self.args.clip_grad
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), clip).item() if clip else None
        self.optimizer.step()
        return job.total(total)[0] / trained_tokens, norm

    def _save(self, iteration: int) -> None:
        if self.job.rank == 0:
            write_text(self.args.save / _CONFIG, json.dumps(self.sizes))
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict(), "iteration": iteration}
        self.job.save(state, self.args.save / _STATE)


def _images(paths: Sequence[str]) -> torch.Tensor:
    return torch.from_numpy(np.stack([samples.read_image(path) for path in paths]))
