"""The controls of Lightning's Trainer. Its step is that of its optimizer."""

from __future__ import annotations

from typing import Any

from .library_trainers import follow_trainer
from .options import LONG, STEPS_BETWEEN_SAVES
from .state import Probe


def follow(module: Any, probe: Probe) -> None:
    follow_trainer(probe, module.Trainer, "fit", "ckpt_path", lambda trainer: _save_sooner(trainer, probe))


def _save_sooner(trainer: Any, probe: Probe) -> None:
    probe.accumulation = max(probe.accumulation, trainer.accumulate_grad_batches)
    # Lightning refuses an interval that is longer than an epoch, and the loaders are cut.
    if isinstance(trainer.val_check_interval, int) and trainer.val_check_interval > STEPS_BETWEEN_SAVES:
        trainer.val_check_interval = STEPS_BETWEEN_SAVES
    for callback in trainer.checkpoint_callbacks:
        if (getattr(callback, "_every_n_train_steps", None) or 0) > LONG // 4:
            callback._every_n_train_steps = STEPS_BETWEEN_SAVES
            probe.events.write({"event": "saves-sooner", "interval": STEPS_BETWEEN_SAVES})
