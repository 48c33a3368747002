"""Turning what the probe's processes wrote into a record's `probe.json`, once the run has ended."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from repro.masking.secrets import MASK, is_secret, mask_argv, mask_text
from repro.probe.options import STOPPED, Options
from repro.record.saves import Save, saves_from

MOST_WRITTEN, _MOST_ERRORS = 1000, 20
_OF_A_NAN = ("launch", "rank", "step", "what", "name")
_LAST_LINE_BYTES = 4 << 20
STEP_LINES = (b'{"step"', b'{"more_of"')
Event = dict[str, Any]


def events_in(folder: str, kind: str) -> Iterator[Event]:
    """In the order of the launches, and then of the processes' starts."""
    for path in _files(folder, kind):
        yield from _events_of(path)


def _events_of(path: Path) -> Iterator[Event]:
    with suppress(OSError), path.open("rb") as file:
        yield from ({**event, "launch": _launch_of(path)} for event in map(parsed, file) if event)


def parsed(line: bytes) -> Event | None:
    """The last line of a killed process is cut short."""
    with suppress(ValueError, RecursionError):
        event = json.loads(line)
        return event if isinstance(event, dict) else None
    return None


def _files(folder: str, kind: str) -> list[Path]:
    return sorted(Path(folder).glob(f"[0-9]*.{kind}") if folder else (), key=lambda path: (_launch_of(path), path.name))


def _launch_of(path: Path) -> int:
    return int(path.name.partition("-")[0])


def collect(
    options: Options, secrets: Collection[str], real: Callable[[str], str]
) -> tuple[dict[str, Any], list[Event]]:
    """And the events of the files that were read. The folder is left with one stream for each rank of a launch."""
    document, read = seen_so_far(options, secrets, real)
    document["streams"] = list(_streams(options.folder))
    for path in Path(options.folder).iterdir():
        if path.suffix != ".jsonl":
            path.unlink()
    with suppress(OSError):
        os.rmdir(options.folder)
    return document, read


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
        "settings": _settings(options.private, secrets, real),
        "written": [mask_text(real(path), secrets) for path in list(written)[:MOST_WRITTEN]],
        "saves": [save.as_document(lambda path: mask_text(real(path), secrets)) for save in _saves(options.private)],
        "trainers": {str(one["launch"]): [one["library"], one["parameter"]] for one in by_kind.get("trainer", ())},
        "jobs": list(_jobs(options.private, secrets, real)),
        "trackers": list(_trackers(by_kind, lambda text: mask_text(real(text), secrets))),
        "has_too_many_files": "too-many-files" in by_kind,
        "generators": list(dict.fromkeys(real(one["line"]) for one in generators)),
        "repeated_generators": list(dict.fromkeys(real(one["line"]) for one in generators if one["is_repeated"])),
        "seeds": [{**seed, "line": real(seed["line"])} for seed in by_kind.get("seed", ()) if seed["line"]],
        "draws": [{**draw, "line": real(draw["line"])} for draw in by_kind.get("draw", ())],
    }
    return document, [event for event in by_kind.get("read", ()) if event["path"] not in written]


def _errors(private: str, shown: Callable[[str], str]) -> Iterator[Event]:
    """The first of each launch."""
    counts: Counter[int] = Counter()
    for event in sorted(events_in(private, "errors"), key=lambda event: event["time"]):
        counts[event["launch"]] += 1
        if counts[event["launch"]] <= _MOST_ERRORS:
            texts = {"message": shown(event["message"]), "context": list(map(shown, event["context"]))}
            yield {**{name: event[name] for name in ("launch", "rank", "time")}, **texts}


def _saves(private: str) -> list[Save]:
    return saves_from((_launch_of(path), list(_events_of(path))) for path in _files(private, "save"))


def _streams(folder: str) -> Iterator[Event]:
    seen: Counter[str] = Counter()
    streams: dict[str, Event] = {}
    for path in _files(folder, "steps"):
        with path.open("rb") as file:
            start = parsed(file.readline())
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LAST_LINE_BYTES))
            lines = (line for line in reversed(file.read().splitlines()) if line.startswith(STEP_LINES))
            last = next(filter(None, map(parsed, lines)), {})
        if not (start and last):
            continue
        steps = last.get("step") or last["more_of"]
        name = f"launch{_launch_of(path)}-rank{start['rank']}"
        if start.pop("attempt") and (earlier := streams.get(f"{name}.jsonl")):
            _continue(path.with_name(f"{name}.jsonl"), path)
            earlier["steps"] = steps
            continue
        # A worker that its launcher restarts, or the next trial of a sweep, has the same rank again.
        seen[name] += 1
        name += f"-{seen[name]}.jsonl" if seen[name] > 1 else ".jsonl"
        path.rename(path.with_name(name))
        del start["event"]
        streams[name] = {"file": f"probe/{name}", "launch": _launch_of(path), **start, "steps": steps}
    return iter(streams.values())


def _continue(earlier: Path, later: Path) -> None:
    """A restart's steps replace those that it trained again."""
    with earlier.open("r+b") as target, later.open("rb") as source:
        steps = (line for line in source if line.startswith(STEP_LINES))
        first, end = next(steps), 0
        number = (parsed(first) or {})["step"]
        for line in target:
            if not line.endswith(b"\n") or (line.startswith(b'{"step"') and (parsed(line) or {})["step"] >= number):
                break
            end += len(line)
        target.truncate(target.seek(end))
        target.writelines(chain([first], steps))


def _settings(private: str, secrets: Collection[str], real: Callable[[str], str]) -> dict[str, dict[str, str]]:
    """By launch, those of its first rank."""
    events = [event for event in events_in(private, "parser") if event["event"] == "settings" and event["job"] is None]
    first_ranks: dict[int, int] = {}
    for event in events:
        first_ranks[event["launch"]] = min(int(event["rank"]), first_ranks.setdefault(event["launch"], event["rank"]))
    settings: dict[str, dict[str, str]] = {}
    for event in (event for event in events if event["rank"] == first_ranks[event["launch"]]):
        settings.setdefault(str(event["launch"]), {}).update(_masked(event["values"], secrets, real))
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
