"""The Hydra keys of verl 0.6's SFT trainer, with its defaults."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from hydra import compose, initialize
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import OmegaConf

from repro.errors import ReproError

_HONOURED: dict[str, Any] = {
    "data.train_files": "",
    "data.val_files": "",
    "data.train_batch_size": 256,
    "data.micro_batch_size_per_gpu": 4,
    "data.max_length": 1024,
    "data.truncation": "error",
    "data.multiturn.enable": False,
    "data.multiturn.messages_key": "messages",
    "data.multiturn.tools_key": "tools",
    "model.partial_pretrain": "",
    "model.strategy": "fsdp2",
    "optim.lr": 1e-5,
    "optim.betas": [0.9, 0.95],
    "optim.weight_decay": 0.01,
    "optim.lr_warmup_steps_ratio": 0.1,
    "optim.clip_grad": 1.0,
    "trainer.default_local_dir": "",
    "trainer.project_name": "gsm8k-sft",
    "trainer.experiment_name": "test",
    "trainer.total_epochs": 4,
    "trainer.total_training_steps": None,
    "trainer.seed": 1,
    "trainer.save_freq": -1,
    "trainer.test_freq": -1,
    "trainer.resume_mode": "auto",
    "trainer.resume_from_path": None,
    "trainer.device": "cuda",
}
_WITHOUT_EFFECT: dict[str, Any] = {
    **dict.fromkeys(
        ("data.micro_batch_size", "data.prompt_dict_keys", "data.response_dict_keys", "data.chat_template")
    ),
    **dict.fromkeys(("data.custom_cls.path", "data.custom_cls.name", "model.external_lib")),
    **dict.fromkeys(("optim.warmup_style", "optim.override_optimizer_config")),
    **dict.fromkeys(("trainer.default_hdfs_dir", "trainer.max_ckpt_to_keep")),
    **dict.fromkeys(("data.balance_dp_token", "data.use_shm", "model.use_shm", "model.trust_remote_code"), False),
    **dict.fromkeys(("model.fsdp_config.cpu_offload", "model.fsdp_config.offload_params", "model.use_liger"), False),
    **dict.fromkeys(("data.train_max_samples", "data.val_max_samples"), -1),
    **dict.fromkeys(("optim.total_training_steps", "optim.lr_warmup_steps"), -1),
    **{f"trainer.checkpoint.{key}_contents": ["model", "optimizer", "extra"] for key in ("save", "load")},
    "data.prompt_key": "question",
    "data.response_key": "answer",
    "data.multiturn.enable_thinking_key": "enable_thinking",
    "data.apply_chat_template_kwargs": {},
    "model.fsdp_config.model_dtype": "fp32",
    "model.fsdp_config.wrap_policy.min_num_params": 0,
    "model.enable_gradient_checkpointing": True,
    "model.lora_rank": 0,
    "model.lora_alpha": 16,
    "model.target_modules": "all-linear",
    "optim._target_": "verl.workers.config.FSDPOptimizerConfig",
    "optim.optimizer": "AdamW",
    "optim.optimizer_impl": "torch.optim",
    "optim.min_lr_ratio": 0.0,
    "optim.num_cycles": 0.5,
    "optim.lr_scheduler": "cosine",
    "optim.lr_scheduler_type": "constant",
    "trainer.logger": ["console"],
    "trainer.nnodes": 1,
    "trainer.n_gpus_per_node": 8,
    "ulysses_sequence_parallel_size": 1,
    "use_remove_padding": True,
}
KEYS = (*_HONOURED, *_WITHOUT_EFFECT)
_COUNTS = ("data.train_batch_size", "data.micro_batch_size_per_gpu", "data.max_length", "trainer.total_epochs")
_CHOICES = {
    "data.multiturn.enable": (True,),
    "data.truncation": ("error", "left", "right"),
    "model.strategy": ("fsdp", "fsdp2"),
    "trainer.resume_mode": ("auto", "disable", "resume_path"),
}


def load(overrides: Sequence[str] | None = None) -> Any:
    defaults = OmegaConf.create()
    for key, value in {**_HONOURED, **_WITHOUT_EFFECT}.items():
        OmegaConf.update(defaults, key, value)
    ConfigStore.instance().store("sft_trainer", defaults)
    try:
        with initialize(config_path=None, version_base=None):
            config = compose("sft_trainer", list(sys.argv[1:] if overrides is None else overrides))
    except HydraException as error:
        raise ReproError(f"the retool-sft smoke trainer: {' '.join(str(error).splitlines()[:2])}", 2) from None
    for key, default in _HONOURED.items():
        _check(key, OmegaConf.select(config, key), default)
    return config


def without_effect(config: Any) -> list[str]:
    """The keys that were changed, and that the tiny trainer only accepts."""
    return [key for key, default in _WITHOUT_EFFECT.items() if OmegaConf.select(config, key) != default]


def _check(key: str, value: object, default: object) -> None:
    if key in _CHOICES and value not in _CHOICES[key]:
        wanted = " or ".join(map(str, _CHOICES[key]))
    elif (key in _COUNTS or (key == "trainer.total_training_steps" and value is not None)) and not (
        isinstance(value, int) and value > 0
    ):
        wanted = "a whole number from 1 up"
    elif type(default) is int and not isinstance(value, int):
        wanted = "a whole number"
    elif type(default) is float and not (isinstance(value, int | float) and value >= 0):
        wanted = "a number from 0 up"
    else:
        return
    raise ReproError(f"the retool-sft smoke trainer: {key} must be {wanted}, not {value!r}", 2)
