"""The rules for one launch that look at this machine."""

from __future__ import annotations

from collections.abc import Container, Iterator

from repro.check import data, files, host, trainer
from repro.check.findings import Finding
from repro.launch.job import Job
from repro.plan import Launch


def effective_variables(launch: Launch, job: Job) -> dict[str, str]:
    """All that the trainer gets, but for a list of devices of a kind that it does not use."""
    uses_npu = launch.device == "npu" or (launch.device is None and set(host.device_counts()) == {"davinci"})
    return {name: value for name, value in job.environ.items() if not (uses_npu and name == "CUDA_VISIBLE_DEVICES")}


def machine_faults(job: Job, before_launch: bool, made: Container[str] = ()) -> Iterator[Finding]:
    """`before_launch` leaves out what takes longer than a moment. `made` are files that the script will write."""
    # A carrier may start it on another machine.
    if job.runs_elsewhere or (job.carrier and before_launch):
        return
    if job.sees_our_files:
        yield from trainer.missing_script(job, made)
        yield from files.missing_inputs(job, made)
        yield from files.output_faults(job)
        yield from data.nothing_to_train(job)
    if not job.is_under_srun:
        yield from host.port_taken(job)
        yield from host.too_few_devices(job, before_launch)
    yield from host.unknown_master(job)
    if not before_launch and not job.command.has_unknown_starter:
        yield from trainer.installed_trainer(job)
        yield from data.data_faults(job)
