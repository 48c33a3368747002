"""Changing the number of processes that a launcher starts on each node."""

from __future__ import annotations

from dataclasses import replace

from repro.launch.job import Job
from repro.launch.launchers import PYTHON
from repro.plan import EnvChange, Launch


def with_processes(launch: Launch, job: Job, count: int) -> Launch | None:
    """Return None where no launcher counts its processes."""
    counts = {"processes": count, "world_size": count * (job.nodes or 1)}
    changes = [(setting, str(number)) for field, number in counts.items() if (setting := job.setting(field))]
    lists = filter(None, (job.setting("devices"), job.options.find("--include", "-i", "--gpu-ids")))
    changes += [(setting, _first_devices(setting.value, count)) for setting in lists]
    flags = [name for field in counts for name in getattr(job.launcher, field) if name.startswith("-")]
    variables = [name for name in job.launcher.processes if not name.startswith("-")]
    if job.launcher is PYTHON and not any(setting.argument for setting, _ in changes):
        return None
    words, environ = list(launch.argv), list(launch.env)
    for setting, value in changes:
        if argument := setting.argument:
            words[argument.end - 1] = words[argument.end - 1].removesuffix(argument.values[-1]) + value
        elif setting.origin == "variable":
            environ.append(EnvChange("set", setting.name, value))
    is_counted = any(setting.argument or setting.origin == "variable" for setting, _ in changes)
    # accelerate takes its count from elsewhere than its list of devices.
    if flags and (not is_counted or job.launcher.config):
        words = _with_flag(words, job, flags[0], counts["processes" if job.launcher.processes else "world_size"])
    elif variables and not is_counted:
        environ.append(EnvChange("set", variables[0], str(count)))
    if count == 1 and (several := job.options.find("--multi-gpu")) and several.argument:
        words.remove(several.spelling)
    return replace(launch, argv=tuple(words), env=tuple(environ))


def _with_flag(words: list[str], job: Job, flag: str, count: int) -> list[str]:
    own = job.options.find(flag)
    if not job.starter or (own and own.argument):
        return words
    # Every launcher takes this spelling, and some take no other.
    spelling = "--" + flag[2:].replace("-", "_") if flag.startswith("--") else flag
    return [*words[: job.starter.options_at], spelling, str(count), *words[job.starter.options_at :]]


def _first_devices(listed: str, count: int) -> str:
    """Cut `0,1,2`, and each host's list in DeepSpeed's `a:0,1@b:0,1`."""
    return "@".join(_of_a_host(part, count) for part in listed.split("@"))


def _of_a_host(listed: str, count: int) -> str:
    host, colon, ids = listed.rpartition(":")
    if colon or ids[:1].isdigit() or ids == "all":
        return host + colon + ",".join(ids.split(",")[:count])
    return f"{listed}:{','.join(map(str, range(count)))}"
