"""Reading one node's record, and a run as the records of its nodes."""

from __future__ import annotations

import json
import os
import re
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain
from types import NoneType
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar

from repro.errors import ReproError
from repro.record.processes import process_start, process_table

if TYPE_CHECKING:
    import zipfile

    from repro.plan import Plan
    from repro.record.probe_report import ProbeReport
    from repro.record.secret_digests import Digests

T = TypeVar("T")
FORMAT = 1
SIZE_LIMIT_BYTES = 64 << 20
_SMALL_BYTES, _CHUNK_BYTES, _NO_END = 1 << 13, 1 << 18, 1 << 62
HEARTBEAT_SECONDS = 30
_LOST_AFTER_SECONDS = 10 * HEARTBEAT_SECONDS
UNFINISHED = ("running", "submitted")
STATUSES = (*UNFINISHED, "succeeded", "failed", "refused", "stopped", "stalled", "killed", "cancelled", "lost")
_FIELDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("id", "target", "status", "host"), (str,)),
    **dict.fromkeys(("exit_status", "node_rank", "last_step", "nan_step", "step_limit"), (int, NoneType)),
    **dict.fromkeys(("job", "scheduler", "log_cut"), (dict, NoneType)),
    "started": (float, int),
    "ended": (float, int, NoneType),
    "command": (list,),
    **dict.fromkeys(("trainings", "tags", "changed_in_queue"), (list, NoneType)),
    "last_metrics": (dict, NoneType),
    **dict.fromkeys(("name", "test_output", "held_by"), (str, NoneType)),
}
# What a run's summary takes from its first node, and from each.
_SHARED = (
    "id",
    "target",
    "command",
    "workdir",
    "deterministic",
    "replay_of",
    "protection",
    "incomplete",
    "scheduler",
    "status",
    "exit_status",
    "started",
    "ended",
    "last_step",
    "last_loss",
    "last_metrics",
    "nan_step",
    "restarts",
    "trainings",
    "name",
    "tags",
    "changed_in_queue",
)
_OF_A_NODE = ("id", "host", "node_rank", "status", "exit_status")


class Damaged(ReproError):
    def __init__(self, place: object, why: object) -> None:
        super().__init__(f"the record {place} is damaged: {why}", 2)


class LogCut(NamedTuple):
    # Where in log.txt the kept start ends, and how much is missing after it.
    offset: int
    bytes: int


def job_name(scheduler: Mapping[str, Any] | None) -> str | None:
    return f"{scheduler.get('name')} {scheduler.get('job')}" if scheduler else None


def _small_file(path: str) -> bytes | None:
    """Three system calls, where `open` makes seven, for each of thousands of records."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            content = os.read(descriptor, _SMALL_BYTES)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return content if len(content) < _SMALL_BYTES else None


class Record:
    # Where it stands for one training of a sweep: that one's number, and its launch's.
    training, first_launch = 0, 1

    def __init__(self, folder: str | zipfile.Path) -> None:
        self.folder = folder
        self.summary: dict[str, Any] = self.document("run.json")
        version = self.summary.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise ReproError(
                f"the record {folder} has format {version}, and this repro reads up to {FORMAT}; upgrade it", 2
            )
        for name, kinds in _FIELDS.items():
            if type(self.summary.get(name)) not in kinds:
                raise Damaged(folder, f"run.json has no proper {name}")
        self.id: str = self.summary["id"]
        if self.summary["status"] == "running" and not self._is_alive():
            self.summary["status"] = "lost"

    @property
    def job_name(self) -> str | None:
        return job_name(self.summary.get("scheduler"))

    @property
    def held_by(self) -> str | None:
        return self.summary.get("held_by")

    @property
    def is_in_use(self) -> bool:
        """Whether its run is waiting or going, or has ended and is still writing the record."""
        return self.summary["status"] in UNFINISHED or (bool(self.summary.get("is_closing")) and self._is_alive())

    @property
    def log_cut(self) -> LogCut | None:
        cut = self.summary.get("log_cut")
        if cut and not all(type(cut.get(name)) is int for name in LogCut._fields):
            raise Damaged(self.folder, "run.json has no proper log_cut")
        return LogCut(cut["offset"], cut["bytes"]) if cut else None

    def _is_alive(self) -> bool:
        process = self.summary.get("process")
        if isinstance(process, dict) and process.get("table") == process_table():
            return process_start(process.get("pid", 0)) == process.get("start")
        return (
            isinstance(self.folder, str)
            and time.time() - os.stat(f"{self.folder}/run.json").st_mtime < _LOST_AFTER_SECONDS
        )

    def has(self, name: str) -> bool:
        return (
            os.path.isfile(f"{self.folder}/{name}") if isinstance(self.folder, str) else (self.folder / name).is_file()
        )

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            if isinstance(self.folder, str):
                with open(f"{self.folder}/{name}", "rb") as file:
                    yield file
            else:
                with (self.folder / name).open("rb") as member:
                    yield member
        except (PermissionError, ReproError):
            raise
        except Exception as error:
            # zipfile's own errors are matched by name, since importing it would slow every listing.
            if (
                not isinstance(error, OSError | KeyError | EOFError | zlib.error)
                and type(error).__name__ != "BadZipFile"
            ):
                raise
            raise Damaged(self.folder, f"{name}: {getattr(error, 'strerror', None) or error}") from None

    def document(self, name: str) -> dict[str, Any]:
        content = _small_file(f"{self.folder}/{name}") if isinstance(self.folder, str) else None
        if content is None:
            with self.open(name) as file:
                content = file.read(SIZE_LIMIT_BYTES)
        try:
            document = json.loads(content.decode("utf-8-sig") if content[:1] != b"{" else content.decode())
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            raise Damaged(self.folder, f"{name} is not a JSON object")
        return document

    def _optional(self, name: str) -> dict[str, Any]:
        """A run that ended early, or on a full disk, lacks some files."""
        return self.document(name) if self.has(name) else {}

    @cached_property
    def plan(self) -> Plan:
        from repro.plan.json_form import from_document

        try:
            return from_document(self._optional("plan.json") or {"steps": []})
        except (LookupError, TypeError, ValueError, AttributeError):
            raise Damaged(self.folder, "plan.json is not a plan") from None

    @cached_property
    def launches(self) -> list[dict[str, Any]]:
        """When each one `started` and `ended`, its `status`, and the `log_offset` at its start."""
        launches = self._optional("launches.json").get("launches", [])
        if not all(
            isinstance(one, dict) and type(one.get("log_offset")) is int and "status" in one for one in launches
        ):
            raise Damaged(self.folder, "launches.json has the wrong shape")
        return list(launches)

    @cached_property
    def environment(self) -> dict[str, str]:
        return {name: str(value) for name, value in self._optional("environment.json").items()}

    def typed(self, kind: type[T], name: str) -> T:
        """Read a document that has a schema."""
        from repro.record.decoding import WrongShape, decoded

        try:
            return decoded(kind, self._optional(name))
        except WrongShape as error:
            raise Damaged(self.folder, f"{name} has the wrong shape: {error}") from None

    @cached_property
    def probe(self) -> ProbeReport:
        from repro.record.probe_report import ProbeReport

        report = self.typed(ProbeReport, "probe.json")
        for stream in report.streams:
            if (
                not re.fullmatch(r"probe/[\w-]+\.jsonl", stream.file)
                or min(stream.steps, stream.launch, stream.rank) < 0
            ):
                raise Damaged(self.folder, "probe.json has the wrong shape")
        return report

    @property
    def step_limit(self) -> int | None:
        """Return the steps after which a test was to stop it."""
        return self.summary.get("step_limit")

    @property
    def was_cut(self) -> bool:
        """Tell whether it was ended from outside, or is still going."""
        return self.summary["status"] not in ("succeeded", "failed", "refused")

    @cached_property
    def digests(self) -> Digests:
        from repro.record.secret_digests import Digests

        try:
            return Digests.from_document(self._optional("digests.json"))
        except (LookupError, TypeError):
            raise Damaged(self.folder, "digests.json has the wrong shape") from None

    @cached_property
    def provenance(self) -> dict[str, dict[str, Any]]:
        document = self._optional("provenance.json")
        parts = {
            name: document.get(name) or {}
            for name in ("code", "python", "packages", "installs", "hardware", "inputs", "observed", "coverage")
        }
        files = (parts["inputs"], parts["observed"])
        entries = [entry for part in files for entry in (part.values() if isinstance(part, dict) else [None])]
        if not all(isinstance(part, dict) for part in (*parts.values(), *entries)):
            raise Damaged(self.folder, "provenance.json has the wrong shape")
        return parts

    def arrivals(self) -> Iterator[tuple[int, float]]:
        """Offsets in the log, each with the time at which it arrived."""
        if self.has("log.times"):
            with self.open("log.times") as file, suppress(ValueError):
                yield from ((int(offset), float(time)) for offset, time in map(bytes.split, file))

    def log_pieces(
        self, log: IO[bytes], start: int = 0, end: int | None = None
    ) -> Iterator[tuple[bytes, float | None]]:
        """Of the open log, each with the time at which it arrived."""
        position, time, end = log.seek(start), None, _NO_END if end is None else end
        for offset, next_time in chain(self.arrivals(), [(end, 0.0)]):
            while position < min(offset, end) and (
                data := log.read(min(offset - position, end - position, _CHUNK_BYTES))
            ):
                yield data, time
                position += len(data)
            if position >= end:
                return
            time = next_time

    def log_tail(self, size: int) -> tuple[int, bytes]:
        """Where it starts, and its whole lines."""
        if not self.has("log.txt"):
            return 0, b""
        with self.open("log.txt") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            content = file.read(size)
        cut = content.find(b"\n") + 1 if start else 0
        return start + cut, content[cut:]


class Run:
    """One job. Its first node stands for it."""

    def __init__(self, nodes: list[Record]) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.summary.get("node_rank") or 0) if len(nodes) > 1 else nodes
        self.first = self.nodes[0]
        # The record that `repro submit` made. It is the only node too, until the job starts.
        self.submission = self.first if self.first.summary.get("submission") else None

    @property
    def id(self) -> str:
        return (self.submission or self.first).id

    @property
    def records(self) -> list[Record]:
        return [*self.nodes, *([self.submission] if self.submission and self.submission is not self.first else [])]

    @property
    def summary(self) -> dict[str, Any]:
        own = self.first.summary
        summary = {name: own.get(name) for name in _SHARED}
        summary["nodes"] = [{name: node.summary.get(name) for name in _OF_A_NODE} for node in self.nodes]
        summary["expected_nodes"] = (own.get("job") or {}).get("nodes") or 1
        if len(self.nodes) > 1:
            summary |= _of_all([node.summary for node in self.nodes])
        if self.submission:
            told = self.submission.summary
            summary |= {name: told.get(name) for name in ("id", "command", "scheduler", "log", "name", "tags")}
            if self.submission is self.first:
                summary["nodes"] = []
            # The scheduler knows how the whole job ended, also where it killed a node before that could say.
            if told["status"] not in (*UNFINISHED, "lost"):
                summary |= {name: told.get(name) for name in ("status", "exit_status")}
        return summary


def _of_all(summaries: list[dict[str, Any]]) -> dict[str, Any]:
    # A failure outweighs all else, and the first node to fail took the others with it.
    failed = [one for one in summaries if one["status"] not in (*UNFINISHED, "succeeded")]
    going = [one for one in summaries if one["status"] in UNFINISHED]
    telling = min(failed, key=lambda one: one.get("ended") or 1e18) if failed else (going or summaries)[0]
    trained = next((one for one in summaries if one.get("last_step") is not None), summaries[0])
    ends = [one.get("ended") or 0 for one in summaries]
    return {
        "status": telling["status"],
        "exit_status": telling.get("exit_status"),
        "started": min(one["started"] for one in summaries),
        "ended": max(ends) if all(ends) else None,
        **{name: trained.get(name) for name in ("last_step", "last_loss", "last_metrics", "nan_step", "trainings")},
    }
