"""A finding, and each code with its usual severity, consequence and fix."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from repro.analysis.rules.finding import CODES as OF_RULES
from repro.analysis.rules.finding import ERROR as ERROR
from repro.analysis.rules.finding import WARNING as WARNING
from repro.errors import ReproError
from repro.launch.settings import Setting
from repro.settings import load_settings

CODES = {
    "lost-arguments": (ERROR, "the trainer starts without them", "end each line but the last with a bare backslash"),
    "crlf": (ERROR, "continuations break, and values end in a carriage return", "convert the file with dos2unix"),
    "byte-order-mark": (WARNING, "bash takes the first line for an unknown command", "save it as UTF-8 without BOM"),
    "syntax-error": (ERROR, "bash stops there, and runs nothing that follows", "correct it; `bash -n` checks a file"),
    "hidden-exit-status": (
        WARNING,
        "a crashed run looks like a success to the scheduler",
        "start the script with `set -eo pipefail`",
    ),
    "missing-log-dir": (WARNING, "training runs, and no log is kept", "create the folder first, with `mkdir -p`"),
    "missing-source": (WARNING, "the run does not get that environment", "correct the path, or install the file"),
    "empty-value": (WARNING, "the trainer rejects it, or runs with a wrong value", "set the variable first"),
    "conflicting-flag": (WARNING, "the later value wins unseen", "remove one of them"),
    "env-typo": (WARNING, "the setting has no effect", "correct the name"),
    "not-exported": (WARNING, "the setting has no effect", "write `export` before it"),
    "split-value": (WARNING, "the trainer gets a part of the value, and a stray word", "put the value in quotes"),
    "pasted-text": (WARNING, "the trainer gets other text than it seems to", "type it again"),
    "ignored-directive": (WARNING, "the job does not get what it asks for", "move it above the first command"),
    "config-syntax": (ERROR, "the file cannot be read", "correct that line"),
    "config-duplicate-key": (WARNING, "the later value wins unseen", "remove one of them"),
    "config-number-as-text": (WARNING, "the trainer gets a string, and fails where it computes", "add a point"),
    "config-conflict": (
        ERROR,
        "the trainer stops, or trains with a value that you did not mean",
        'make them equal, or write "auto" in DeepSpeed\'s config',
    ),
    "devices-ignored": (WARNING, "it runs on other devices than you chose", "choose the devices in one place only"),
    "too-many-processes": (
        ERROR,
        "the extra ranks fail with an invalid device, after start-up",
        "start one process for each device",
    ),
    "rank-out-of-range": (ERROR, "the job hangs until the rendezvous times out", "number the nodes from 0"),
    "loopback-master": (
        WARNING,
        "a node on another host looks for the master on itself, and hangs",
        "give every node the address of node 0",
    ),
    "device-order": (ERROR, "Ascend reports no device", "list each id once, in ascending order"),
    "value-range": (ERROR, "the library refuses to start", "choose a value in that range"),
    "batch-size": (ERROR, "the trainer stops at an assertion, after start-up", "change one of these numbers"),
    "placeholder": (ERROR, "the launch cannot work until it is filled in", "put the real value there"),
    "missing-requirement": (ERROR, "the recipe cannot run here", "do as it says, or pass --no-check"),
    "missing-trainer": (ERROR, "nothing starts", "start from the trainer's folder, or activate its environment"),
    "missing-input": (ERROR, "the trainer fails after start-up", "correct the path, or fetch it first"),
    "port-taken": (ERROR, "the launcher fails, or joins another job", "choose another port, or end what holds it"),
    "unknown-master": (ERROR, "the node waits until the rendezvous times out", "use node 0's host name or address"),
    "too-few-devices": (ERROR, "ranks without a device fail, after start-up", "ask for more, or start fewer processes"),
    "output-not-writable": (ERROR, "the run fails at its first save", "choose another folder, or make it writable"),
    "disk-full": (WARNING, "a checkpoint may not fit", "free some space, or choose another disk"),
    "framework-broken": (ERROR, "every rank fails at once", "repair or activate the environment; see `repro doctor`"),
    "too-few-rows": (ERROR, "the trainer crashes, or trains no step", "add data, or lower the batch size"),
    "wrong-columns": (ERROR, "the trainer fails as it reads the data", "rename the column, or pass its name"),
    "nothing-to-train": (ERROR, "the run trains no step, and exits 0", "train for longer, or use a fresh folder"),
    "unknown-key": (ERROR, "Hydra refuses to start", "correct the key, or add it with a leading +"),
    "rejected-arguments": (ERROR, "the trainer stops at once, after the wait for its nodes", "correct the argument"),
    "ignored-arguments": (WARNING, "they have no effect", "correct their names, or remove them"),
    "false-is-true": (
        WARNING,
        "the trainer runs with it switched on",
        "leave the flag out, or give it `action=argparse.BooleanOptionalAction` in place of `type=bool`",
    ),
    "nodes-disagree": (ERROR, "the job hangs, or its nodes train different things", "give every node the same"),
    "rank-repeated": (ERROR, "the job hangs until the rendezvous times out", "give each node its own rank"),
    "rank-absent": (ERROR, "the job waits for it until the rendezvous times out", "start one node for each rank"),
}


class Finding(NamedTuple):
    code: str
    severity: str
    message: str
    consequence: str
    fix: str
    file: str | None = None
    line: int | None = None
    # The flag or variable whose line a person would look at.
    about: str | None = None
    # Before a launch, an error that does not stop the run is shown as a warning.
    stops_run: bool = True
    # For a finding in a config: the script's line that launches it, where a comment may silence it too.
    launched_at: tuple[str, int | None] | None = None


def found(
    code: str,
    message: str,
    about: Setting | str | None = None,
    *,
    is_sure: bool = True,
    severity: str | None = None,
    consequence: str | None = None,
    fix: str | None = None,
    at: tuple[str, int | None] | None = None,
) -> Finding:
    """What rests on a guess is not sure, and is only a warning."""
    usual = CODES[code]
    if isinstance(about, Setting):
        at, about = at or about.place, about.spelling or about.value
    file, line = at or (None, None)
    severity = (severity or usual[0]) if is_sure else WARNING
    return Finding(code, severity, message, consequence or usual[1], fix or usual[2], file, line, about)


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == ERROR for finding in findings)


def known_codes(names: Iterable[str], where: str) -> frozenset[str]:
    codes = frozenset(code.lower() for name in names for code in name.replace(",", " ").split())
    for unknown in sorted(codes - CODES.keys() - set(OF_RULES)):
        import difflib

        close = difflib.get_close_matches(unknown, [*CODES, *OF_RULES], 1)
        advice = f"did you mean {close[0]}?" if close else f"choose from {', '.join(CODES)}"
        raise ReproError(f"{where}: there is no check {unknown!r}; {advice}", 2)
    return codes


def ignored_in(workdir: Path) -> frozenset[str]:
    """The codes that the project's settings silence."""
    return known_codes(load_settings(workdir).ignore, "[tool.repro] ignore")
