"""`ulimit`, for our own process and so for the later steps."""

from __future__ import annotations

import re
import resource

from repro import messages
from repro.errors import ReproError
from repro.plan import Ulimit

# Each of bash's letters, with its unit.
_KINDS = {
    "n": (resource.RLIMIT_NOFILE, 1),
    "u": (resource.RLIMIT_NPROC, 1),
    "c": (resource.RLIMIT_CORE, 1024),
    "s": (resource.RLIMIT_STACK, 1024),
    "l": (resource.RLIMIT_MEMLOCK, 1024),
    "v": (resource.RLIMIT_AS, 1024),
}


def set_limit(step: Ulimit) -> None:
    """One that this machine does not allow only warns, as the job may well do without."""
    flag = re.fullmatch(r"-([SH]?)([nucslv])", step.flag)
    if not flag or not re.fullmatch(r"unlimited|[0-9]{1,15}", step.value):
        raise ReproError(f"cannot set `ulimit {step.flag} {step.value}`; give -n, -u, -c, -s, -l or -v and a number")
    kind, unit = _KINDS[flag[2]]
    soft, hard = resource.getrlimit(kind)
    value = resource.RLIM_INFINITY if step.value == "unlimited" else int(step.value) * unit
    try:
        resource.setrlimit(kind, (soft if flag[1] == "H" else value, hard if flag[1] == "S" else value))
    except (OSError, ValueError) as error:
        messages.warn(f"cannot set `ulimit {step.flag} {step.value}`: {error}; the run goes on without it")
