"""Turning what the probe's processes wrote into a record's `probe.json`, once the run has ended."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from repro.plan.secrets import MASK, is_secret, mask_argv, mask_text
from repro.probe.options import STOPPED, Options

MOST_WRITTEN = 1000
_LAST_LINE_BYTES = 4 << 20
Event = dict[str, Any]


def events_in(folder: str, kind: str) -> Iterator[Event]:
    """In the order of the launches, and then of the processes' starts."""
    for path in _files(folder, kind):
        with suppress(OSError), path.open("rb") as file:
            yield from ({**event, "launch": _launch_of(path)} for event in map(parsed, file) if event)


def parsed(line: bytes) -> Event | None:
    """The last line of a killed process is cut short."""
    with suppress(ValueError, RecursionError):
        event = json.loads(line)
        return event if isinstance(event, dict) else None
    return None


def _files(folder: str, kind: str) -> list[Path]:
    return sorted(Path(folder).glob(f"[0-9]*.{kind}"), key=lambda path: (_launch_of(path), path.name))


def _launch_of(path: Path) -> int:
    return int(path.name.partition("-")[0])


def collect(
    options: Options, secrets: Collection[str], real: Callable[[str], str]
) -> tuple[dict[str, Any], list[Event]]:
    """And the events of the files that were read. The folder is left with one stream for each rank of a launch."""
    by_kind: dict[str, list[Event]] = {}
    for event in events_in(options.folder, "events"):
        by_kind.setdefault(event.get("event", ""), []).append(event)
    written = dict.fromkeys(event["path"] for event in by_kind.get("written", ()))
    generators = (one["line"] for one in by_kind.get("generator", ()) if one["line"] and not one["is_in_an_import"])
    document = {
        "level": options.level,
        "processes": len(_files(options.folder, "events")),
        "stopped": os.path.exists(f"{options.folder}/{STOPPED}"),
        "off": list(dict.fromkeys(mask_text(one["reason"], secrets) for one in by_kind.get("off", ()))),
        "streams": list(_streams(options.folder)),
        "settings": _settings(options.private, secrets, real),
        "written": [mask_text(real(path), secrets) for path in list(written)[:MOST_WRITTEN]],
        "saves": _saves(by_kind.get("saved", []), lambda path: mask_text(real(path), secrets)),
        "trainers": {str(one["launch"]): [one["library"], one["parameter"]] for one in by_kind.get("trainer", ())},
        "jobs": list(_jobs(options.private, secrets, real)),
        "trackers": list(_trackers(by_kind, lambda text: mask_text(real(text), secrets))),
        "has_too_many_files": "too-many-files" in by_kind,
        "generators": list(map(real, dict.fromkeys(generators))),
        "seeds": [{**seed, "line": real(seed["line"])} for seed in by_kind.get("seed", ()) if seed["line"]],
        "draws": [{**draw, "line": real(draw["line"])} for draw in by_kind.get("draw", ())],
    }
    for path in Path(options.folder).iterdir():
        if path.suffix != ".jsonl":
            path.unlink()
    with suppress(OSError):
        os.rmdir(options.folder)
    return document, [event for event in by_kind.get("read", ()) if event["path"] not in written]


def _saves(events: list[Event], shown: Callable[[str], str]) -> list[Event]:
    """What all the ranks wrote after one step is one save."""
    saves: dict[tuple[int, int, int], Event] = {}
    for event in events:
        key = event["launch"], event["step"], 0 if event["step"] else event["number"]
        new = {"launch": key[0], "step": key[1], "number": key[2], "files": {}, "states": [], "is_in_background": False}
        save = saves.setdefault(key, new)
        save["files"] |= {shown(path): size for path, size in event["files"].items()}
        save["states"] = sorted({*save["states"], *map(shown, event["states"])})
        save["is_in_background"] |= event["is_in_background"]
    return [saves[key] for key in sorted(saves)][-MOST_WRITTEN:]


def _streams(folder: str) -> Iterator[Event]:
    seen: Counter[str] = Counter()
    for path in _files(folder, "steps"):
        with path.open("rb") as file:
            start = parsed(file.readline())
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LAST_LINE_BYTES))
            last = next(filter(None, map(parsed, reversed(file.read().splitlines()))), {})
        if start and last.get("step"):
            # A restarted worker, or the next trial of a sweep, has the same rank again.
            seen[name := f"launch{_launch_of(path)}-rank{start['rank']}"] += 1
            name += f"-{seen[name]}.jsonl" if seen[name] > 1 else ".jsonl"
            path.rename(path.with_name(name))
            del start["event"]
            yield {"file": f"probe/{name}", "launch": _launch_of(path), **start, "steps": last["step"]}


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
