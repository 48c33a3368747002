"""Turning what the probe's processes wrote into a record's `probe.json`, once the run has ended."""

from __future__ import annotations

import os
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from repro.masking.secrets import MASK, is_secret, mask_argv, mask_text
from repro.probe.options import STOPPED, Options
from repro.record.probe_report import Cut, Passes, Worker
from repro.record.saves import Save, saves_from
from repro.record.streams import parsed

MOST_WRITTEN, _MOST_ERRORS = 1000, 20
_OF_A_NAN = ("launch", "rank", "step", "what", "name")
_LAST_LINE_BYTES = 4 << 20
_MOST_LISTINGS, _LONGEST_LISTING = 50, 2000
Event = dict[str, Any]


class _Parsed(NamedTuple):
    """The settings of one process."""

    rank: int
    has_trained: bool
    values: dict[str, str]


def events_in(folder: str, kind: str) -> Iterator[Event]:
    """In the order of the launches, and then of the processes' starts."""
    for path in _files(folder, kind):
        yield from _events_of(path)


def _events_of(path: Path) -> Iterator[Event]:
    with suppress(OSError), path.open("rb") as file:
        yield from ({**event, "launch": _launch_of(path)} for event in map(parsed, file) if event)


def _files(folder: str, kind: str) -> list[Path]:
    return sorted(Path(folder).glob(f"[0-9]*.{kind}") if folder else (), key=lambda path: (_launch_of(path), path.name))


def _launch_of(path: Path) -> int:
    return int(path.name.partition("-")[0])


def _process_of(path: Path) -> str:
    return path.stem.rpartition("-")[2]


def collect(
    options: Options, secrets: Collection[str], real: Callable[[str], str]
) -> tuple[dict[str, Any], list[Event]]:
    """And the events of the files that were read. The folder is left with one stream for each rank of a launch."""
    document, read = seen_so_far(options, secrets, real)
    document["listings"] = dict(_listings(options.folder, read, secrets))
    document["streams"] = list(_streams(options.folder))
    for path in Path(options.folder).iterdir():
        if path.suffix != ".jsonl":
            path.unlink()
    with suppress(OSError):
        os.rmdir(options.folder)
    return document, read


def _listings(folder: str, read: Sequence[Event], secrets: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    sources = {str(parent) for event in read for parent in Path(event["path"], "_").parents}
    listed = {one["path"]: one["name"] for one in events_in(folder, "events") if one.get("event") == "listed"}
    for path in islice((path for path in listed if path in sources), _MOST_LISTINGS):
        with suppress(OSError), os.scandir(path) as entries:
            names = [entry.name for entry in islice(entries, _LONGEST_LISTING)]
            digests = [f"{zlib.crc32(ascii(own).encode()):08x}" for own in (sorted(names), names)]
            is_whole = len(names) < _LONGEST_LISTING
            yield mask_text(listed[path], secrets), {"names": digests[0] * is_whole, "order": digests[1]}


def seen_so_far(
    options: Options, secrets: Collection[str], real: Callable[[str], str]
) -> tuple[dict[str, Any], list[Event]]:
    """Without the streams of the steps."""
    by_kind: dict[str, list[Event]] = {}
    for event in events_in(options.folder, "events"):
        by_kind.setdefault(event.get("event", ""), []).append(event)
    reasons_for_off = [*by_kind.get("off", ()), *events_in(options.private, "events")]
    written = dict.fromkeys(event["path"] for event in by_kind.get("written", ()))
    harmless = {None, *(one["line"] for one in by_kind.get("seeded", ()))}
    generators = [
        one for one in by_kind.get("generator", ()) if not (one["line"] in harmless or one["is_in_an_import"])
    ]
    document = {
        "level": options.level,
        "processes": len(_files(options.folder, "events")),
        "stopped": os.path.exists(f"{options.folder}/{STOPPED}"),
        "off": list(dict.fromkeys(mask_text(one["reason"], secrets) for one in reasons_for_off)),
        "has_scaler": "scaler" in by_kind,
        "not_finite": [{name: one[name] for name in _OF_A_NAN} for one in by_kind.get("not-finite", ())],
        "errors": list(_errors(options.private, lambda text: mask_text(real(text), secrets))),
        "settings": _settings(options, secrets, real),
        "written": [mask_text(real(path), secrets) for path in list(written)[:MOST_WRITTEN]],
        "saves": [
            save.as_document(lambda path: mask_text(real(path), secrets))
            for save in _saves(options.of_saves_and_settings)
        ],
        "trainers": {
            str(one["launch"]): [one["library"], one["parameter"], one["parser"]] for one in by_kind.get("trainer", ())
        },
        "jobs": list(_jobs(options.private, secrets, real)),
        "trackers": list(_trackers(by_kind, lambda text: mask_text(real(text), secrets))),
        "has_too_many_files": "too-many-files" in by_kind,
        "generators": list(dict.fromkeys(real(one["line"]) for one in generators)),
        "repeated_generators": list(dict.fromkeys(real(one["line"]) for one in generators if one["is_repeated"])),
        "seeds": [{**seed, "line": real(seed["line"])} for seed in by_kind.get("seed", ()) if seed["line"]],
        "draws": [{**draw, "line": real(draw["line"])} for draw in by_kind.get("draw", ())],
        "restored": sorted({one["part"] for one in by_kind.get("restored", ())}),
        "cuts": _distinct(by_kind.get("cut", ()), Cut._fields),
        "save_interval": next((one["interval"] for one in by_kind.get("saves-sooner", ())), None),
        "workers": _distinct(by_kind.get("worker", ()), Worker._fields),
        "before_a_step": next(iter(_distinct(by_kind.get("no-step", [])[-1:], Passes._fields)), None),
    }
    return document, [event for event in by_kind.get("read", ()) if event["path"] not in written]


def _distinct(events: Iterable[Event], fields: Sequence[str]) -> list[Event]:
    own = ({name: event[name] for name in fields} for event in events)
    return list({repr(event): event for event in own}.values())[:MOST_WRITTEN]


def _errors(private: str, shown: Callable[[str], str]) -> Iterator[Event]:
    """The first of each launch."""
    counts: Counter[int] = Counter()
    for event in sorted(events_in(private, "errors"), key=lambda event: event["time"]):
        counts[event["launch"]] += 1
        if counts[event["launch"]] <= _MOST_ERRORS:
            texts = {"message": shown(event["message"]), "context": list(map(shown, event["context"]))}
            yield {**{name: event[name] for name in ("launch", "rank", "time")}, **texts}


def _saves(folder: str) -> list[Save]:
    return saves_from((_launch_of(path), list(_events_of(path))) for path in _files(folder, "save"))


def _step_of(line: bytes) -> int | None:
    update = (parsed(line) or {}).get("update")
    return update["step"] if update else None


def _streams(folder: str) -> Iterator[Event]:
    seen: Counter[str] = Counter()
    streams: dict[str, Event] = {}
    for path in _files(folder, "steps"):
        with path.open("rb") as file:
            start = (parsed(file.readline()) or {}).get("start")
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LAST_LINE_BYTES))
            steps = next(filter(None, map(_step_of, reversed(file.read().splitlines()))), None)
        if not (start and steps):
            continue
        name = f"launch{_launch_of(path)}-rank{start['rank']}"
        if start.pop("attempt", 0) and (earlier := streams.get(f"{name}.jsonl")):
            _continue(path.with_name(f"{name}.jsonl"), path)
            earlier["steps"] = steps
            continue
        # A worker that its launcher restarts, or the next trial of a sweep, has the same rank again.
        seen[name] += 1
        name += f"-{seen[name]}.jsonl" if seen[name] > 1 else ".jsonl"
        path.rename(path.with_name(name))
        streams[name] = {"file": f"probe/{name}", "launch": _launch_of(path), **start, "steps": steps}
    return iter(streams.values())


def _continue(earlier: Path, later: Path) -> None:
    """A restart's steps replace those that it trained again."""
    with earlier.open("r+b") as target, later.open("rb") as source:
        number, end = next(filter(None, map(_step_of, source))), 0
        for line in target:
            if not line.endswith(b"\n") or (_step_of(line) or 0) >= number:
                break
            end += len(line)
        target.truncate(target.seek(end))
        source.seek(0)
        target.writelines(source)


def _settings(options: Options, secrets: Collection[str], real: Callable[[str], str]) -> dict[str, dict[str, str]]:
    """Return, by launch, those of its first rank. A helper that the trainer starts may have a parser too."""
    trainers = {(_launch_of(path), _process_of(path)) for path in _files(options.folder, "steps")}
    by_launch: dict[int, list[_Parsed]] = {}
    for path in _files(options.of_saves_and_settings, "parser"):
        events = [event for event in _events_of(path) if event["event"] == "settings" and event["job"] is None]
        values = {name: value for event in events for name, value in event["values"].items()}
        if events:
            has_trained = (_launch_of(path), _process_of(path)) in trainers
            by_launch.setdefault(_launch_of(path), []).append(_Parsed(events[0]["rank"], has_trained, values))
    settings = {}
    for launch, every in by_launch.items():
        own = [one for one in every if one.has_trained] or every
        first = [one for one in own if one.rank == min(other.rank for other in own)]
        values = {name: value for one in reversed(first) for name, value in one.values.items()}
        settings[str(launch)] = _masked(values, secrets, real)
    return settings


def _masked(values: dict[str, str], secrets: Collection[str], real: Callable[[str], str]) -> dict[str, str]:
    return {name: MASK if is_secret(name, value) else mask_text(real(value), secrets) for name, value in values.items()}


def _jobs(private: str, secrets: Collection[str], real: Callable[[str], str]) -> Iterator[Event]:
    """Of Hydra's multiruns."""
    jobs: dict[tuple[int, int], Event] = {}
    for event in (event for event in events_in(private, "parser") if event.get("job") is not None):
        job = jobs.setdefault((event["launch"], event["job"]), {"settings": {}, "overrides": [], "has_failed": False})
        if event["event"] == "settings":
            job["settings"] |= _masked(event["values"], secrets, real)
        elif event["event"] == "job":
            job |= {**event["facts"], "overrides": mask_argv(["", *map(real, event["overrides"])], secrets)[1:]}
    return ({"launch": launch, "job": number, **job} for (launch, number), job in sorted(jobs.items())[:MOST_WRITTEN])


def _trackers(by_kind: dict[str, list[Event]], shown: Callable[[str], str]) -> Iterator[Event]:
    for event in by_kind.get("tracker", [])[:MOST_WRITTEN]:
        texts: Event = {name: shown(event[name]) for name in ("url", "folder") if name in event}
        yield {**{name: event.get(name) for name in ("kind", "launch", "job", "id")}, **texts}
    boards: dict[tuple[int, int | None, str], list[str]] = {}
    for event in (one for one in by_kind.get("written", ()) if ".tfevents." in one["path"]):
        boards.setdefault((event["launch"], event.get("job"), os.path.dirname(event["path"])), []).append(event["path"])
    for (launch, job, folder), files in boards.items():
        yield {"kind": "tensorboard", "launch": launch, "job": job, "folder": shown(folder), "files": files}


def printed_lines(folder: str) -> dict[tuple[int, int | None], list[list[int]]]:
    """By launch and job, the checksums of what each process printed. It is empty if one printed too much."""
    printed: dict[tuple[int, int | None], dict[Path, list[int]]] = {}
    for path in _files(folder, "lines"):
        with suppress(OSError), path.open("rb") as file:
            for event in filter(None, map(parsed, file)):
                if event["key"] is None:
                    return {}
                printed.setdefault((_launch_of(path), event["job"]), {}).setdefault(path, []).append(event["key"])
    return {owner: list(processes.values()) for owner, processes in printed.items()}
