"""The training loop, with verl's log lines and checkpoint layout."""

from __future__ import annotations

import random
import time
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from transformers import PreTrainedTokenizerFast

from repro.errors import ReproError
from repro.messages import counted
from repro.smoke.retool_sft import config, conversations, sharding
from repro.smoke.retool_sft.conversations import Example
from repro.smoke.torch_job import Job, check_finite, cosine_schedule, pad_rows, set_learning_rate, start_job


def main() -> int:
    settings = config.load()
    with start_job(settings.trainer.seed) as job:
        if settings.trainer.device != job.kind.name:
            raise ReproError(f"trainer.device={settings.trainer.device} in a run on {job.kind.name}; use --device")
        job.say(f"Training started: {job}")
        if ignored := config.without_effect(settings):
            job.say(f"Accepted, but without effect on the tiny model: {', '.join(ignored)}")
        Trainer(settings, job).run()
    return 0


class Trainer:
    def __init__(self, settings: Any, job: Job) -> None:
        self.settings, self.job = settings, job
        data, optim, folder = settings.data, settings.optim, Path(settings.model.partial_pretrain)
        model = sharding.build_model(folder, settings.trainer.seed)
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        self.train_set, self.valid_set = (
            [
                conversations.encode(row, tokenizer, data.max_length, data.truncation)
                for row in conversations.read(files, data.multiturn)
            ]
            for files in (data.train_files, data.val_files)
        )
        self._check_sizes()
        size = sum(parameter.numel() for parameter in model.parameters())
        self.model = sharding.shard(model, settings.model.strategy, job)
        job.say(f"{settings.model.strategy}: this rank holds {sharding.local_share(self.model)} of {size} parameters")
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), optim.lr, tuple(optim.betas), weight_decay=optim.weight_decay
        )

    def run(self) -> None:
        trainer, optim, job = self.settings.trainer, self.settings.optim, self.job
        steps_per_epoch = len(self.train_set) // self.settings.data.train_batch_size
        # As in verl, total_training_steps stops the run early and leaves the schedule as it is.
        scheduled = steps_per_epoch * trainer.total_epochs
        last = min(trainer.total_training_steps or scheduled, scheduled)
        done = sharding.resume(self.model, self.optimizer, trainer)
        if done >= last:
            raise ReproError(
                f"the checkpoint is at step {done} of {last}, so nothing would train; raise trainer.total_epochs"
            )
        for step in range(done + 1, last + 1):
            began = time.perf_counter()
            set_learning_rate(
                self.optimizer, optim.lr * cosine_schedule(step - 1, scheduled, optim.lr_warmup_steps_ratio)
            )
            loss = self._step(self._batch(*divmod(step - 1, steps_per_epoch)))
            check_finite(loss, step)
            next_rate = optim.lr * cosine_schedule(step, scheduled, optim.lr_warmup_steps_ratio)
            job.say(
                f"step:{step} - train/loss:{loss} - train/lr(1e-3):{next_rate * 1e3}"
                f" - train/time(s):{time.perf_counter() - began}"
            )
            if step == last or (trainer.test_freq > 0 and step % trainer.test_freq == 0):
                job.say(f"step:{step} - val/loss:{self._validate()}")
            if step == last or (trainer.save_freq > 0 and step % trainer.save_freq == 0):
                sharding.save(self.model, self.optimizer, step, Path(trainer.default_local_dir), job)

    def _check_sizes(self) -> None:
        data, ranks = self.settings.data, self.job.world_size
        if data.train_batch_size % (ranks * data.micro_batch_size_per_gpu):
            raise ReproError(
                f"data.train_batch_size={data.train_batch_size} must be a multiple of {counted(ranks, 'rank')} "
                f"x data.micro_batch_size_per_gpu={data.micro_batch_size_per_gpu}"
            )
        if len(self.train_set) < data.train_batch_size or not self.valid_set:
            rows = f"{len(self.train_set)} training and {len(self.valid_set)} validation rows"
            raise ReproError(f"{rows} are too few; lower data.train_batch_size={data.train_batch_size}, or add rows")

    def _batch(self, epoch: int, index: int) -> list[Example]:
        order, size = list(self.train_set), self.settings.data.train_batch_size
        random.Random(f"{self.settings.trainer.seed} {epoch}").shuffle(order)
        return order[index * size : (index + 1) * size]

    def _step(self, batch: list[Example]) -> float:
        self.model.train()
        self.optimizer.zero_grad()
        trained_tokens, total = _trained_tokens(batch), 0.0
        for micro_batch in self._own_micro_batches(batch):
            loss = self._summed_loss(micro_batch)
            # FSDP averages the ranks' gradients, and each token of the global batch should count alike.
            (loss * (self.job.world_size / trained_tokens)).backward()
            total += loss.item()
        sharding.clip_gradients(self.model, self.settings.optim.clip_grad)
        self.optimizer.step()
        return self.job.total(total)[0] / trained_tokens

    @torch.no_grad()
    def _validate(self) -> float:
        self.model.eval()
        # FSDP needs every rank in every forward pass, so fill up with rows that have no loss.
        filler = [Example([0, 0], [False, False])] * (-len(self.valid_set) % self.job.world_size)
        total = sum(
            self._summed_loss(micro_batch).item() for micro_batch in self._own_micro_batches(self.valid_set + filler)
        )
        return self.job.total(total)[0] / _trained_tokens(self.valid_set)

    def _own_micro_batches(self, batch: list[Example]) -> list[list[Example]]:
        own, size = batch[self.job.rank :: self.job.world_size], self.settings.data.micro_batch_size_per_gpu
        return [own[start : start + size] for start in range(0, len(own), size)]

    def _summed_loss(self, examples: list[Example]) -> torch.Tensor:
        tokens, is_trained = (pad_rows(rows).to(self.job.device) for rows in zip(*examples, strict=True))
        with self.job.autocast(torch.bfloat16):
            logits = self.model(input_ids=tokens, use_cache=False).logits
        losses = functional.cross_entropy(
            logits[:, :-1].flatten(0, 1).float(), tokens[:, 1:].flatten(), reduction="none"
        )
        return (losses * is_trained[:, 1:].flatten()).sum()


def _trained_tokens(examples: list[Example]) -> int:
    count = sum(sum(example.is_trained[1:]) for example in examples)
    if not count:
        raise ReproError("truncation left no assistant token in a batch; raise data.max_length")
    return count
