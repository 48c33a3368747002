"""The training loop, with DDP, icefall's log lines and a checkpoint for each epoch."""

from __future__ import annotations

import hashlib
import logging
import time
from argparse import Namespace
from collections.abc import Sequence

import numpy as np
import torch

from repro.errors import ReproError
from repro.smoke.torch_job import Job, check_finite, load_state, load_weights, set_learning_rate, start_job
from repro.smoke.zipformer import cuts, flags
from repro.smoke.zipformer.model import MaskedPredictor

# The running loss forgets this share of its past with each batch.
_FORGETTING = 1 / 200


def main() -> int:
    args = flags.parse()
    with start_job(args.seed) as job:
        _start_logging(args, job)
        logging.info(f"Training started: {job}")
        if args.without_effect:
            logging.info(f"Accepted, but without effect on the tiny model: {', '.join(args.without_effect)}")
        Trainer(args, job).run()
        logging.info("Done!")
    return 0


class Trainer:
    def __init__(self, args: Namespace, job: Job) -> None:
        self.args, self.job = args, job
        self.model = MaskedPredictor(args)
        # As in icefall's ScaledAdam, a tensor's step is in proportion to its size; here, its size at the start.
        scales = [max(0.05, min(0.2, float(p.detach().square().mean().sqrt()))) for p in self.model.parameters()]
        self.model.to(job.device)
        groups = [{"params": [p], "lr_scale": scale} for p, scale in zip(self.model.parameters(), scales, strict=True)]
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.98), eps=1e-6)
        self.scaler = job.grad_scaler(args.use_fp16)
        self.batches_seen = 0
        if args.start_epoch > 1:
            self._resume()
        self.replicated = job.replicate(self.model)

    def run(self) -> None:
        args = self.args
        train = cuts.read_manifest(args.manifest_dir / cuts.TRAIN_MANIFEST, args)
        valid = cuts.read_manifest(args.manifest_dir / cuts.VALID_MANIFEST, args)
        for epoch in range(args.start_epoch, args.num_epochs + 1):
            torch.manual_seed(args.seed + epoch)
            batches = cuts.global_batches(train, args, self.job.world_size, epoch)
            if len(batches) < args.accum_grad:
                raise ReproError(
                    f"{len(train)} cuts make no step for {self.job.world_size} ranks at --accum-grad {args.accum_grad}"
                )
            self._train_epoch(epoch, batches)
            self._validate(epoch, valid)
            self._save(epoch)
        weights = b"".join(parameter.detach().cpu().numpy().tobytes() for parameter in self.model.parameters())
        logging.info(f"Model checksum: {hashlib.sha256(weights).hexdigest()[:16]}")

    def _train_epoch(self, epoch: int, batches: list[list[cuts.Cut]]) -> None:
        job = self.job
        self.model.train()
        self.optimizer.zero_grad()
        running_loss = running_frames = 0.0
        for index, batch in enumerate(batches):
            share = batch[job.rank :: job.world_size]
            loss, own_frames = self._loss(self.replicated, share, min(cut.duration for cut in batch), epoch)
            total_loss, frames = job.total(loss.item(), own_frames)
            check_finite(total_loss, self.batches_seen)
            # DDP averages the ranks' gradients, and each frame should count alike.
            self.scaler.scale(loss * (job.world_size / frames / self.args.accum_grad)).backward()
            self.batches_seen += 1
            rate = self._learning_rate()
            if (index + 1) % self.args.accum_grad == 0:
                self._update(rate)
            running_loss = running_loss * (1 - _FORGETTING) + total_loss
            running_frames = running_frames * (1 - _FORGETTING) + frames
            logging.info(
                f"Epoch {epoch}, batch {index}, loss[{_figures(total_loss, frames)}], "
                f"tot_loss[{_figures(running_loss, running_frames)}], batch size: {len(share)}, "
                f"lr: {rate:.2e}, grad_scale: {self.scaler.get_scale()}"
            )

    def _update(self, rate: float) -> None:
        set_learning_rate(self.optimizer, rate)
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 2.0)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def _learning_rate(self) -> float:
        """icefall's Eden schedule, which decays with both the batches and the hours of audio seen."""
        args, seen = self.args, self.batches_seen
        hours = seen * args.max_duration * self.job.world_size / 3600
        decay = ((1 + (seen / args.lr_batches) ** 2) * (1 + (hours / args.lr_hours) ** 2)) ** -0.25
        warmup = min(1.0, args.warmup_start + (1 - args.warmup_start) * seen / max(1, args.warmup_batches))
        return args.base_lr * decay * warmup

    def _loss(
        self, model: torch.nn.Module, batch: Sequence[cuts.Cut], seconds: float, epoch: int
    ) -> tuple[torch.Tensor, int]:
        """Every cut is cropped to `seconds`, so none needs padding."""
        args = self.args
        samples = round(min(seconds * args.sample_rate, args.max_sample_size))
        frames = min(int(samples * args.label_rate / args.sample_rate), *(len(cut.labels) for cut in batch))
        audio = np.stack([cuts.read_audio(cut, samples, args) for cut in batch])
        labels = np.array([cut.labels[:frames] for cut in batch], np.int64)
        mask = np.stack([cuts.draw_mask(cut, frames, args, epoch) for cut in batch])
        with self.job.autocast(torch.float16, args.use_fp16):
            return model(*(torch.from_numpy(array).to(self.job.device) for array in (audio, labels, mask))), int(
                mask.sum()
            )

    @torch.no_grad()
    def _validate(self, epoch: int, valid: list[cuts.Cut]) -> None:
        self.model.eval()
        results = [
            self._loss(self.model, [cut], cut.duration, 0) for cut in valid[self.job.rank :: self.job.world_size]
        ]
        loss, frames = self.job.total(sum(loss.item() for loss, _ in results), sum(frames for _, frames in results))
        logging.info(f"Epoch {epoch}, validation: {_figures(loss, frames)}")

    def _save(self, epoch: int) -> None:
        parts = {"model": self.model, "optimizer": self.optimizer, "grad_scaler": self.scaler}
        state = {name: part.state_dict() for name, part in parts.items()}
        self.job.save({**state, "batch_idx_train": self.batches_seen}, self.args.exp_dir / f"epoch-{epoch}.pt")

    def _resume(self) -> None:
        state = load_state(self.args.exp_dir / f"epoch-{self.args.start_epoch - 1}.pt")
        load_weights(self.model, state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["grad_scaler"]:
            self.scaler.load_state_dict(state["grad_scaler"])
        self.batches_seen = state["batch_idx_train"]


def _figures(loss: float, frames: float) -> str:
    return f"loss={loss / frames:.4g}, loss_m_0={loss / frames:.4g}, over {frames:.2f} frames. "


def _start_logging(args: Namespace, job: Job) -> None:
    place, suffix = (f"({job.rank}/{job.world_size}) ", f"-{job.rank}") if job.world_size > 1 else ("", "")
    log = args.exp_dir / "log" / f"log-train-{time.strftime('%Y-%m-%d-%H-%M-%S')}{suffix}"
    log.parent.mkdir(parents=True, exist_ok=True)
    logging.basicConfig(
        level=logging.INFO,
        format=f"%(asctime)s %(levelname)s [%(filename)s:%(lineno)d] {place}%(message)s",
        handlers=[logging.StreamHandler(), logging.FileHandler(log)],
        force=True,
    )
