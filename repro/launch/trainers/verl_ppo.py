"""verl's `main_ppo`, which starts its own workers through Ray."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from repro.launch.settings import Settings
from repro.launch.trainers.family import Fault, Table, data_parallel, multiple, sizes
from repro.launch.trainers.verl_sft import BATCH, TRAINING, VALIDATION, VerlSft

if TYPE_CHECKING:
    from repro.launch.job import Job

_ACTOR = "actor_rollout_ref.actor"
_MINI, _MICRO = f"{_ACTOR}.ppo_mini_batch_size", f"{_ACTOR}.ppo_micro_batch_size_per_gpu"
_ROLLOUT = "actor_rollout_ref.rollout.tensor_model_parallel_size"
_MEGATRON = tuple(f"{_ACTOR}.megatron.{kind}_parallel_size" for kind in ("tensor_model", "pipeline_model", "context"))
_SEQUENCE = f"{_ACTOR}.ulysses_sequence_parallel_size"


class VerlPpo(VerlSft):
    names = r"(^|/)verl[./]trainer[./]main_ppo(\.py)?$"
    signature = ("actor_rollout_ref.model.path", "actor_rollout_ref.rollout.n", "trainer.n_gpus_per_node", _MINI)
    inputs = (TRAINING, VALIDATION, "actor_rollout_ref.model.path")
    nodes = ("trainer.nnodes",)
    processes = ("trainer.n_gpus_per_node",)
    # Each of its workers has sizes of its own, and the rules below are for the actor alone.
    parallel_sizes = ("*",)

    def size_faults(self, job: Job) -> Iterator[Fault]:
        settings = job.settings
        name = (settings.text("--config-name", "-cn") or "ppo_trainer").removesuffix(".yaml")
        has_known_defaults = job.composition or name in ("ppo_trainer", "ppo_megatron_trainer")
        # Its recipes share out their devices in other ways.
        if not job.is_recognised or not has_known_defaults:
            return
        devices = (settings.number(*self.processes) or 0) * (settings.number(*self.nodes) or 0)
        model = sizes(settings, *_MEGATRON, _SEQUENCE)
        yield from multiple(settings, "the number of devices", devices, model)
        yield from multiple(settings, "the number of devices", devices, sizes(settings, _ROLLOUT))
        if not settings.is_on(f"{_ACTOR}.use_dynamic_bsz"):
            is_megatron = "megatron" in (name + (settings.text(f"{_ACTOR}.strategy", "model_engine") or ""))
            yield from _batch_faults(settings, devices, data_parallel(devices, model), is_megatron)

    def tables(self, job: Job) -> Iterator[Table]:
        settings = job.settings
        is_known = job.is_recognised and not settings.find("data.custom_cls.path")
        columns = (settings.text("data.prompt_key") or "prompt",) if is_known else ()
        batch = settings.number(BATCH) or 0
        yield Table(TRAINING, columns, batch, f"{BATCH} is {batch}")
        yield Table(VALIDATION, columns, 1, "verl needs one batch of validation")


def _batch_faults(settings: Settings, devices: int, replicas: int | None, is_megatron: bool) -> Iterator[Fault]:
    batch, mini = settings.number(BATCH) or 0, settings.number(_MINI) or 0
    if 0 < batch < mini:
        yield Fault(f"{BATCH} is {batch}, less than {_MINI} {mini}", settings.find(BATCH))
    samples = settings.number("actor_rollout_ref.rollout.n", default=1) or 0
    # FSDP's workers each take a share, also under sequence parallelism.
    is_split = is_megatron or any(size != 1 for size in sizes(settings, *_MEGATRON).values())
    shares = {"data-parallel size": replicas} if is_split else {"the number of devices": devices}
    yield from multiple(settings, f"{BATCH} x rollout.n", batch * samples, shares)
    share = replicas and mini * samples // replicas
    yield from multiple(settings, "each device's share of the mini-batch", share, sizes(settings, _MICRO))


FAMILY = VerlPpo()
