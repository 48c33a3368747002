"""batch-size: Megatron's and verl's rules. A rule whose numbers the launch does not all state is not judged."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from repro.check.findings import Finding, found
from repro.plan.arguments import Arguments
from repro.plan.job import Job

_TENSOR, _PIPELINE, _CONTEXT = (
    "--tensor-model-parallel-size",
    "--pipeline-model-parallel-size",
    "--context-parallel-size",
)
# With these, the parallel sizes come from elsewhere, or the rules bend.
_MEGATRON_EXCEPTIONS = ("--use-mp-args-from-checkpoint-args", "--yaml-cfg", "--config", "--hetero-parallel")
_ACTOR = "actor_rollout_ref.actor"

Sizes = Mapping[str, int | None]


def batch_size(job: Job, variables: Mapping[str, str]) -> Iterator[Finding]:
    """Only the first broken rule, since the later ones build on it."""
    trainer = job.trainer or ""
    if job.arguments.find("data.micro_batch_size_per_gpu") or (job.launcher == "torchrun" and "sft_trainer" in trainer):
        rules = _verl_sft(job.arguments, job.world_size)
    elif any(argument.name.startswith("actor_rollout_ref.") for argument in job.arguments):
        rules = _verl_ppo(job.arguments) if "main_ppo" in trainer and not _has_other_config(job) else iter(())
    else:
        rules = _megatron(job.arguments, job.world_size)
    if broken := next(rules, None):
        yield broken


def _multiple(name: str, total: int | None, factors: Sizes) -> Iterator[Finding]:
    known = {label: size for label, size in factors.items() if size and size > 0}
    if total and total > 0 and len(known) == len(factors) and total % (product := math.prod(known.values())):
        shown = " x ".join(f"{label} {size}" for label, size in known.items() if size > 1)
        fits = " or ".join(str(n * product) for n in (total // product, total // product + 1) if n)
        about = name if " " not in name else next(label for label, size in known.items() if size > 1)
        yield found(
            "batch-size",
            f"{name} is {total}, no multiple of {shown}",
            about,
            fix=f"make {name} {fits}, or change the other numbers",
        )


def _data_parallel(world_size: int | None, sizes: Sizes) -> int | None:
    model_size = math.prod(size or 0 for size in sizes.values())
    return world_size // model_size if world_size and model_size > 0 else None


def _sizes(arguments: Arguments, *names: str) -> dict[str, int | None]:
    return {name: arguments.number(name, default=1) for name in names}


def _megatron(arguments: Arguments, world_size: int | None) -> Iterator[Finding]:
    if not arguments.find("--micro-batch-size", _TENSOR, _PIPELINE) or arguments.find(*_MEGATRON_EXCEPTIONS):
        return
    model = _sizes(arguments, _TENSOR, _PIPELINE, _CONTEXT)
    yield from _multiple("the number of processes", world_size, model)
    if not arguments.find("--decrease-batch-size-if-needed", "--rampup-batch-size", "--use-multiparameter-send-recv"):
        micro = {"--micro-batch-size": arguments.number("--micro-batch-size")}
        replicas = {"data-parallel size": _data_parallel(world_size, model) or 1}
        yield from _multiple("--global-batch-size", arguments.number("--global-batch-size"), micro | replicas)
    experts = _sizes(arguments, "--expert-model-parallel-size")
    yield from _multiple("the number of processes", world_size, experts | _sizes(arguments, _PIPELINE))
    yield from _multiple("--num-experts", arguments.number("--num-experts"), experts)
    yield from _multiple("--num-attention-heads", arguments.number("--num-attention-heads"), _sizes(arguments, _TENSOR))


def verl_sft_replicas(arguments: Arguments, world_size: int | None) -> int | None:
    return _data_parallel(world_size, _verl_sft_sizes(arguments))


def _verl_sft_sizes(arguments: Arguments) -> dict[str, int | None]:
    engine = ("ulysses_sequence", "tensor_model", "pipeline_model", "context")
    return _sizes(arguments, "ulysses_sequence_parallel_size", *(f"engine.{kind}_parallel_size" for kind in engine))


def _verl_sft(arguments: Arguments, world_size: int | None) -> Iterator[Finding]:
    yield from _multiple("the number of processes", world_size, _verl_sft_sizes(arguments))
    shares = {"data-parallel size": verl_sft_replicas(arguments, world_size) or 1}
    # The newer trainer, which has `model.path`, sizes its micro-batches itself unless it is told not to.
    is_dynamic = arguments.is_on("data.use_dynamic_bsz") or (
        arguments.find("model.path") and not arguments.find("data.use_dynamic_bsz")
    )
    micro = {} if is_dynamic else _sizes(arguments, "data.micro_batch_size_per_gpu")
    yield from _multiple("data.train_batch_size", arguments.number("data.train_batch_size"), shares | micro)
    name = "ulysses_sequence_parallel_size"
    if (arguments.number(name) or 1) > 1 and not arguments.is_on("use_remove_padding"):
        yield found("batch-size", f"{name} above 1 needs use_remove_padding", name, fix="add use_remove_padding=true")


def _has_other_config(job: Job) -> bool:
    name = job.arguments.text("--config-name", "-cn") or "ppo_trainer"
    return name.removesuffix(".yaml") not in ("ppo_trainer", "ppo_megatron_trainer")


def _verl_ppo(arguments: Arguments) -> Iterator[Finding]:
    devices = (arguments.number("trainer.n_gpus_per_node") or 0) * (arguments.number("trainer.nnodes") or 0)
    kinds = ("tensor_model", "pipeline_model", "context")
    model = _sizes(arguments, *(f"{_ACTOR}.megatron.{kind}_parallel_size" for kind in kinds))
    model |= _sizes(arguments, f"{_ACTOR}.ulysses_sequence_parallel_size")
    yield from _multiple("the number of devices", devices, model)
    yield from _multiple(
        "the number of devices", devices, _sizes(arguments, "actor_rollout_ref.rollout.tensor_model_parallel_size")
    )
    if arguments.is_on(f"{_ACTOR}.use_dynamic_bsz"):
        return
    batch, mini = arguments.number("data.train_batch_size"), arguments.number(f"{_ACTOR}.ppo_mini_batch_size")
    if batch and mini and batch < mini:
        message = f"data.train_batch_size is {batch}, less than {_ACTOR}.ppo_mini_batch_size {mini}"
        yield found("batch-size", message, "data.train_batch_size")
    samples, replicas = arguments.number("actor_rollout_ref.rollout.n", default=1) or 0, _data_parallel(devices, model)
    yield from _multiple("data.train_batch_size x rollout.n", (batch or 0) * samples, {"data-parallel size": replicas})
    micro = _sizes(arguments, f"{_ACTOR}.ppo_micro_batch_size_per_gpu")
    yield from _multiple("each device's share of the mini-batch", replicas and (mini or 0) * samples // replicas, micro)
