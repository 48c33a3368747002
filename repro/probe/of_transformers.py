"""The controls of transformers' Trainer. Its step is that of its optimizer, or of DeepSpeed."""

from __future__ import annotations

import sys
from typing import Any, Callable

from .library_trainers import follow_trainer
from .options import LONG, STEPS_BETWEEN_SAVES
from .state import Probe


def follow(module: Any, probe: Probe) -> None:
    follow_trainer(probe, module.Trainer, "train", "resume_from_checkpoint", lambda one: _save_sooner(one, probe))


def _save_sooner(trainer: Any, probe: Probe) -> None:
    """A callback asks for each save and evaluation, so no flag changes, and neither does the schedule."""

    def on_step_end(_: Any, args: Any, state: Any, control: Any, **__: Any) -> None:
        # GRPO resumes exactly only from the end of a cycle of generation.
        interval = STEPS_BETWEEN_SAVES * (getattr(args, "num_iterations", None) or 1)
        if state.global_step % interval or args.save_strategy != "steps":
            return
        if state.save_steps < min(LONG // 4, state.max_steps):
            return
        strategy = getattr(args, "eval_strategy", None) or getattr(args, "evaluation_strategy", "no")
        control.should_save = True
        control.should_evaluate |= strategy != "no"
        probe.safely(probe.events.write, {"event": "saves-sooner", "interval": interval})

    probe.accumulation = max(probe.accumulation, trainer.args.gradient_accumulation_steps)
    base = sys.modules["transformers.trainer_callback"].TrainerCallback
    methods: dict[str, Callable[..., None]] = {"on_step_end": on_step_end}
    trainer.add_callback(type("SavesSooner", (base,), methods)())
