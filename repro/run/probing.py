"""The runner's side of the probe: the variables that load it into a launch, and the folders that it writes to."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import repro.probe
from repro.compat.private_folder import private_folder
from repro.devices.kinds import KINDS
from repro.launch.interpreter import is_plain, python_of
from repro.launch.job import Job
from repro.plan import EnvChange, Launch
from repro.probe.options import GENERATORS, INTACT, STOPPED, VARIABLE, Options, accumulation_in

_SITE = Path(repro.probe.__file__).absolute().with_name("site")
_OF_LIBRARIES = {
    **dict.fromkeys(("FLAGS_cudnn_deterministic", "FLAGS_embedding_deterministic", "FLAGS_cpu_deterministic"), "1"),
    "NVTE_ALLOW_NONDETERMINISTIC_ALGO": "0",
    "FLASH_ATTENTION_DETERMINISTIC": "1",
}
# A trainer that catches the probe's exit, or hangs in its clean-up, gets SIGTERM after this.
_EXIT_SECONDS = 30


def deterministic(options: Options) -> Options:
    seeds = {**dict.fromkeys((*GENERATORS, "hash"), 0), **options.seeds}
    return options._replace(seeds=seeds, deterministic_kernels=True)


class Probing:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._launches = 0
        self._stopped_at: float | None = None

    def added_to(self, launch: Launch, job: Job, may_overlap: bool) -> Launch:
        self._launches += 1
        python = python_of(job)
        options = self.options.for_launch(self._launches)
        options = options._replace(notes_lines=may_overlap, lists_packages=not (python and is_plain(python)))
        if options.kept_batches:
            options = options._replace(accumulation=accumulation_in((one.name, one.value) for one in job.settings))
        return self.with_options(options, launch, job)

    @staticmethod
    def with_options(options: Options, launch: Launch, job: Job) -> Launch:
        if options.level == "off" and not (options.seeds or options.deterministic_kernels or options.held_uploads):
            return launch
        values = {**_switches(options, job), VARIABLE: options.as_text()}
        changes = [EnvChange("set", name, value) for name, value in values.items()]
        return replace(launch, env=(*launch.env, *changes, EnvChange("prepend", "PYTHONPATH", str(_SITE))))

    @property
    def counts_steps(self) -> bool:
        """Tell whether it has a limit of steps, and has found a process that trains."""
        with suppress(OSError):
            return bool(self.options.steps or self.options.finds_its_end) and any(
                name.endswith(".beat") for name in os.listdir(self.options.private)
            )
        return False

    @property
    def has_stopped(self) -> bool:
        options = self.options
        may_stop = (
            options.steps
            or options.finds_its_end
            or options.parses_only
            or options.kill_at_step
            or options.kill_at_save
        )
        return bool(may_stop) and self._has(STOPPED)

    def is_run_over(self) -> bool:
        """Tell whether a launch that the probe has stopped should have ended by now."""
        if not self._stopped_at and self.has_stopped:
            self._stopped_at = time.monotonic()
        return bool(self._stopped_at and time.monotonic() - self._stopped_at > _EXIT_SECONDS)

    def _has(self, marker: str) -> bool:
        return os.path.exists(os.path.join(self.options.folder, marker))


@contextmanager
def probing(options: Options, record: Path | None, on_failure: Callable[[str], None]) -> Iterator[Probing]:
    """The streams go into the record, which other nodes may see too."""
    with ExitStack() as stack:
        if options.level != "off" and not options.folder:
            try:
                private = private_folder()
                stack.callback(shutil.rmtree, private, ignore_errors=True)
                # Unlike an empty file, this shows that there is room.
                (private / INTACT).write_text("\n")
                options = options._replace(folder=str(_folder_for_streams(record, private)), private=str(private))
            except OSError as error:
                on_failure(f"no temporary folder can be written ({error.strerror})")
                options = options._replace(level="off")
        yield Probing(options)


def _folder_for_streams(record: Path | None, private: Path) -> Path:
    if record:
        with suppress(OSError):
            (record / "probe").mkdir()
            return record / "probe"
    (private / "probe").mkdir()
    return private / "probe"


def _switches(options: Options, job: Job) -> dict[str, str]:
    """Every kind of device gets its own, since the others ignore them."""
    wanted: dict[str, str] = {}
    if options.deterministic_kernels:
        wanted = {
            name: value for kind in KINDS.values() for name, value in kind.determinism_env.items()
        } | _OF_LIBRARIES
    if "hash" in options.seeds:
        wanted["PYTHONHASHSEED"] = str(options.seeds["hash"])
    if options.one_thread:
        wanted |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    # The trainer's own choice of these is as good as ours.
    kept = [
        name for name in ("PYTHONHASHSEED", "CUBLAS_WORKSPACE_CONFIG") if job.environ.get(name, "random") != "random"
    ]
    return {name: value for name, value in wanted.items() if name not in kept}
