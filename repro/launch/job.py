"""A launch read as a job: its nodes, its processes, and its master."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from repro.compat.numbers import as_number
from repro.launch.invocation import Invocation
from repro.launch.launchers import PYTHON, SRUN
from repro.launch.settings import Setting, Settings
from repro.plan import Launch
from repro.plan.environment import apply_changes

_MOST_DEVICES = 1024


class DeviceChoice(NamedTuple):
    setting: Setting
    # Empty where they are not known.
    ids: list[str]


class Job(Invocation):
    """A number that the launch does not state, such as `--nproc_per_node auto`, is None."""

    def setting(self, field: str) -> Setting | None:
        """What fills that field of the launcher's row. Plain Python takes its shape from the trainer, or from srun."""
        own = self.options.find(*getattr(self.launcher, field))
        if own or self.launcher is not PYTHON or field not in ("nodes", "processes", "world_size"):
            return own
        return self.settings.find(*getattr(self.family, field)) or self.srun.find(*getattr(SRUN, field))

    def _number(self, field: str) -> int | None:
        """Of a range, the most."""
        found = self.setting(field)
        return as_number(found.value.rpartition(":")[2]) if found else None

    @property
    def is_under_srun(self) -> bool:
        return self.carrier is not None and self.carrier.launcher is SRUN

    @cached_property
    def srun(self) -> Settings:
        """Its flags, and the allocation's shape where they say nothing of the shape."""
        if not self.is_under_srun:
            return Settings(())
        options = self.options_of(self.carrier)
        typed = Settings(setting for setting in options if setting.origin == "flag")
        if typed.find(*SRUN.world_size, *SRUN.more_hosts):
            return typed
        # The allocation's total does not hold for another number of nodes, or of tasks on each.
        is_changed = typed.find(*SRUN.nodes, *SRUN.processes)
        return Settings(setting for setting in options if not (is_changed and setting.name in SRUN.world_size))

    @property
    def srun_tasks(self) -> int | None:
        """How often srun starts its line."""
        if self.srun.find("--multi-prog", "--het-group"):
            return None
        nodes, each = self.srun.number(*SRUN.nodes), self.srun.number(*SRUN.processes, default=1)
        return self.srun.number(*SRUN.world_size) or (nodes * each if nodes and each else None)

    @property
    def hosts(self) -> dict[str, str]:
        """Those that it lists, each with what follows its colon: MPI's count, or DeepSpeed's device ids."""
        listed = self.options.text(*self.launcher.hosts) or ""
        pairs = (host.partition(":") for host in listed.split("," if self.launcher.finds_hosts else "@") if host)
        return {name: rest for name, _, rest in pairs}

    @property
    def device_choice(self) -> DeviceChoice | None:
        """Where it takes devices whatever the list of visible ones says."""
        typed = (setting for name in self.launcher.ignores_visible if (setting := self.options.find(name)))
        setting = next((one for one in typed if self._chooses_devices(one)), None)
        if not setting or self._has_hostfile:
            return None
        if setting.name in self.launcher.processes:
            return DeviceChoice(setting, list(map(str, range(min(as_number(setting.value) or 0, _MOST_DEVICES)))))
        if setting.name in (*self.launcher.nodes, *self.launcher.more_hosts) or "$" in setting.value:
            return DeviceChoice(setting, [])
        listed = "".join(self.hosts.values()) if setting.name in self.launcher.hosts else ",".join(setting.items)
        return DeviceChoice(setting, re.findall(r"[0-9]+", listed))

    def _chooses_devices(self, setting: Setting) -> bool:
        is_one_node = setting.name in self.launcher.nodes and (as_number(setting.value) or 0) <= 1
        return not is_one_node and setting.value not in ("", "all", "-1") and len(self.hosts) < 2

    @property
    def _has_hostfile(self) -> bool:
        default = self.launcher.default_hostfile
        return bool(default and os.path.isfile(self.resolve(self.options.text("-H", "--hostfile") or default)))

    @property
    def nodes(self) -> int | None:
        """The most, for an elastic job."""
        if self.setting("nodes") or self.launcher is PYTHON:
            return self._number("nodes")
        if self.hosts:
            return len(self.hosts)
        everywhere, here = self._number("world_size"), self._number("processes") or self.launcher.default_processes
        if everywhere and here:
            return -(-everywhere // here)
        is_unread = self.setting("config") and not any(config.document.entries for config in self.configs[:1])
        in_allocation = self.launcher.finds_hosts and self.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
        return None if self.setting("more_hosts") or self._has_hostfile or is_unread or in_allocation else 1

    @property
    def is_shape_assumed(self) -> bool:
        """Whether hosts that we cannot see may take some of its processes."""
        is_told = self.hosts or self.setting("processes") or self.environ.get("SLURM_JOB_NUM_NODES") == "1"
        return self.launcher.finds_hosts and not is_told

    @property
    def processes(self) -> int | None:
        """On this node."""
        if self.starts_one_process:
            return 1
        if self.setting("processes") or self.launcher is PYTHON:
            return self._number("processes")
        if listed := self.setting("devices"):
            return len(listed.value.strip(",").split(","))
        if self.setting("world_size"):
            everywhere, nodes = self._number("world_size"), self.nodes
            if everywhere and self.launcher.default_processes:
                return min(everywhere, self.launcher.default_processes)
            return everywhere // nodes if everywhere and nodes else None
        if choice := self.device_choice:
            return len(choice.ids) or None
        return self.launcher.default_processes

    @property
    def starts_one_process(self) -> bool:
        """As accelerate does where its config asks for no distribution, whatever its number of processes."""
        is_asked = self.options.find("--multi-gpu", "--use-deepspeed", "--use-fsdp", "--use-megatron-lm")
        return (self.options.text("distributed_type") or "").lower() in ("no", "false") and not is_asked

    @property
    def world_size(self) -> int | None:
        if self.starts_one_process:
            return 1
        if self.setting("world_size"):
            return None if self.command.other_programs else self._number("world_size")
        nodes = self.setting("nodes")
        is_elastic = nodes and ":" in nodes.value
        return self.nodes * self.processes if self.nodes and self.processes and not is_elastic else None

    @property
    def is_dynamic(self) -> bool:
        """Whether the rendezvous hands out the ranks."""
        rendezvous = self.setting("rendezvous")
        return rendezvous is not None and rendezvous.value != "static"

    @property
    def node_rank(self) -> int | None:
        if self.is_dynamic:
            return None
        if not self.setting("node_rank"):
            return self.launcher.default_node_rank
        rank = self._number("node_rank")
        return None if rank == -1 and self.launcher.has_automatic_rank else rank

    @property
    def master(self) -> str | None:
        return self._endpoint()[0]

    @property
    def port(self) -> int | None:
        return as_number(self._endpoint()[1]) if self._endpoint()[1] else self._number("port")

    def _endpoint(self) -> tuple[str | None, str | None]:
        found = self.setting("master")
        if not found or "$" in found.value:
            return None, None
        match = re.fullmatch(r"(?:\w+://)?(?:\[(.*)\]|([^:]*))(?::([^:]*))?", found.value)
        return (match[1] or match[2], match[3]) if match else (found.value, None)


def job_of(launch: Launch, environ: Mapping[str, str]) -> Job:
    """`environ` is what the launch's changes start from."""
    return Job(launch.argv, {**apply_changes(launch.env, environ), "PWD": launch.cwd}, dict(launch.traced_files))


def is_loopback(host: str) -> bool:
    """A connection to 0.0.0.0 goes to this host too."""
    return bool(re.fullmatch(r"localhost(\.localdomain)?|ip6-localhost|127(\.[0-9]+)+|0\.0\.0\.0|::1?", host.lower()))
