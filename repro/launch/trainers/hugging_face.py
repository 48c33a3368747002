"""transformers' Trainer, and what is built on it: TRL, swift and LLaMA-Factory."""

from __future__ import annotations

from collections.abc import Iterator
from types import MappingProxyType
from typing import TYPE_CHECKING

from repro.launch.settings import Settings
from repro.launch.trainers.family import Family, Fault, RowCount, Table, at_the_end, saved_step

if TYPE_CHECKING:
    from repro.launch.job import Job

_RESUME = "--resume_from_checkpoint"


class HuggingFace(Family):
    names = r"^(swift (pt|sft|rlhf)|llamafactory-cli train|trl (sft|dpo|grpo|kto|rloo|reward))$"
    in_source = r"\b(TrainingArguments|TrlParser)\b"
    signature = ("--per_device_train_batch_size", "--model_name_or_path", "--num_train_epochs", _RESUME)
    inputs = ("--model_name_or_path", "--train_file", "--validation_file", "--deepspeed", "--model", "--dataset")
    deepspeed_keys = MappingProxyType(
        {
            "train_micro_batch_size_per_gpu": "--per_device_train_batch_size",
            "gradient_accumulation_steps": "--gradient_accumulation_steps",
            "gradient_clipping": "--max_grad_norm",
            "optimizer.params.lr": "--learning_rate",
            "optimizer.params.eps": "--adam_epsilon",
            "optimizer.params.weight_decay": "--weight_decay",
            "scheduler.params.warmup_max_lr": "--learning_rate",
            "scheduler.params.warmup_num_steps": "--warmup_steps",
            "scheduler.params.total_num_steps": "--max_steps",
            "fp16.enabled": "--fp16",
            "bf16.enabled": "--bf16",
        }
    )
    accelerate_keys = MappingProxyType(
        {
            "deepspeed_config.gradient_accumulation_steps": "--gradient_accumulation_steps",
            "deepspeed_config.gradient_clipping": "--max_grad_norm",
        }
    )

    def checks_deepspeed(self, settings: Settings) -> bool:
        return not any(map(settings.is_on, ("--auto_find_batch_size", "--fp16_full_eval", "--bf16_full_eval")))

    def finished(self, job: Job, rows: RowCount) -> Iterator[Fault]:
        step = saved_step(job, _RESUME, "trainer_state.json", rb'"global_step":\s*([0-9]{1,18})')
        return at_the_end(job, _RESUME, step, job.settings.number("--max_steps"), "resume from an earlier checkpoint")

    def tables(self, job: Job) -> Iterator[Table]:
        yield Table("--train_file", least_rows=1, taken_by="training needs one")


FAMILY = HuggingFace()
