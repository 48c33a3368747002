"""Keeping a test run's signals from the processes that it did not start, such as the real job."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from repro.trace.sandbox import kernel, landlock
from repro.trace.sandbox.kernel import NO_DEV, NO_EXEC, NO_SUID
from repro.trace.sandbox.namespaces import NEW_PID
from repro.trace.watchdog import with_watchdog


def has_signal_scope() -> bool:
    with suppress(OSError):
        return landlock.abi() >= landlock.SIGNAL_SCOPE_ABI
    return False


def confine_signals() -> bool:
    """Use Landlock's scope, which came with Linux 6.12. Return whether the kernel has it."""
    if not has_signal_scope():
        return False
    try:
        landlock.confine_signals()
    except PermissionError:
        kernel.forbid_new_privileges()
        landlock.confine_signals()
    return True


def in_own_process_table(work: Callable[[], int], on_failure: Callable[[OSError], int]) -> int:
    """Do the work where no other process has an id. That needs the namespaces of an overlay."""

    def as_the_first_process() -> int:
        try:
            kernel.call("mount", "proc", "/proc", "proc", NO_SUID | NO_DEV | NO_EXEC, None)
        except OSError as error:
            return on_failure(error)
        # `kill 0` would still reach the caller's group. At a terminal, the shell has made that group for us alone.
        if not os.isatty(0):
            os.setpgid(0, 0)
        return work()

    try:
        kernel.call("unshare", NEW_PID)
    except OSError as error:
        return on_failure(error)
    return with_watchdog(as_the_first_process)
