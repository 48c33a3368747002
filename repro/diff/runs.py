"""What changed between two runs, the likeliest cause of a changed curve first."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from repro.diff.configs import config_differences
from repro.diff.keyed_files import keys_of, matched
from repro.diff.plans import command_differences, paired_launches
from repro.diff.withheld import differing
from repro.launch.configs.document import TOO_LARGE
from repro.launch.job import job_of
from repro.launch.plans import main_launch
from repro.launch.roles import is_bookkeeping, words_of
from repro.masking.secret_names import read_name
from repro.masking.secrets import MASK
from repro.messages import some
from repro.plan import Launch, Plan
from repro.plan.masking import reference
from repro.plan.portable import portable
from repro.provenance.project_files import CODE
from repro.provenance.training_packages import may_move_a_loss
from repro.record.model import Record
from repro.record.noise import is_noise_setting, is_noise_variable
from repro.record.secret_digests import Digests, Key
from repro.record.snapshot import Snapshot

TRAINING_VARIABLES = (
    r"CUDA|CUBLAS|CUDNN|NCCL|HCCL|ASCEND|NVIDIA|NVTE|TORCH|FLAGS_|OMP_|MKL_|ATEN_|SEED|^PYTHON(PATH|HASH)|^LD_"
)
# From the likeliest cause to the least likely.
_ORDER = ("flag", "config", "setting", "data", "code", "package", "environment", "hardware")
_MOST_NAMED = 5


class Change(NamedTuple):
    kind: str
    name: str
    # None where that side lacks it.
    a: str | None
    b: str | None
    # Such changes seldom move a loss.
    minor: bool = False
    launch: int | None = None

    def __str__(self) -> str:
        a, b = ("(absent)" if side is None else repr(side)[1:-1][:300] or "(present)" for side in (self.a, self.b))
        return f"{self.kind:<12}" + (f"launch {self.launch}: " if self.launch else "") + f"{self.name}: {a} -> {b}"


def changes(a: Record, b: Record) -> list[Change]:
    keys = keys_of(a, b)
    second = matched(a.provenance, b.provenance, keys).second
    of_files = provenance_changes(a.provenance, second, compared_configs(a.plan, b.plan))
    found = [*_flags(a.plan, b.plan), *config_changes(a.plan, b.plan), *_environment(a, b), *of_files]
    modes = ["" if one.summary.get("deterministic") else None for one in (a, b)]
    found += [Change("flag", "repro --deterministic", modes[0], modes[1])] * (modes[0] != modes[1])
    found += _edits_between_launches(a, b, {change.name.removeprefix("uncommitted ") for change in found})
    found += _variables_of_other_launches(a.plan, b.plan)
    found += list(_parsed_settings(a, b, found))
    found = [change for change in found if not _is_of_the_output(change, a, b)]
    found = [change for change in found if not is_only_masked(change, (a.digests, b.digests), keys)]
    return ranked([*found, *withheld_changes(a.digests, b.digests, len(a.plan.launches))])


def listed_in_another_order(a: Record, b: Record) -> Iterator[Change]:
    """Ask it only of runs that trained differently, since a trainer that sorts the names does not mind."""
    for folder, first in a.probe.listings.items():
        second = b.probe.listings.get(folder)
        if second and first.names == second.names and first.order != second.order:
            name = f"the order in which the disk lists {folder}, whose names the trainer should sort"
            yield Change("data", name, first.order, second.order)


def _edits_between_launches(a: Record, b: Record, told: set[str]) -> Iterator[Change]:
    """The provenance has the code of the first launch, and the plan has each launch's configs."""
    left, right = Snapshot.of(a), Snapshot.of(b)
    if not (left and right and (a.training or b.training)):
        return
    configs = {config.path for launch in b.plan.launches for config in launch.configs or ()}
    for name in sorted((left.changed_later() | right.changed_later()) - told):
        first, second = (side.files[name].digest[:12] if name in side.files else None for side in (left, right))
        if first != second and os.path.join(right.root, name) not in configs:
            # A trainer may itself write a file such as `results.json`.
            yield Change("code" if name.endswith(CODE) else "config", name, first, second, not name.endswith(CODE))


def _is_of_the_output(change: Change, a: Record, b: Record) -> bool:
    """Each test run has a folder of its own, which is our doing."""
    left, right = (one.summary.get("test_output") for one in (a, b))
    return bool(left and right and change.a and left in change.a and change.a.replace(left, right) == change.b)


def is_only_masked(change: Change, digests: tuple[Digests, Digests], keys: Sequence[Key]) -> bool:
    """Return whether one side shows the very value that the other withholds, having known it as a secret."""
    for masked, clear, own in ((change.a, change.b, digests[0]), (change.b, change.a, digests[1])):
        if masked and clear and MASK in masked and change.kind in ("flag", "config"):
            tried = {key.digest(text) for key in keys for text in (clear, f"{change.name}={clear}")}
            if any(digest in tried for one, digest in own.values.items() if one.kind == change.kind):
                return True
    return False


def withheld_changes(a: Digests, b: Digests, launches: int) -> Iterator[Change]:
    for (kind, name, launch), first, second in differing(a, b):
        is_minor = read_name(name).hint == "strong" or (not launch and not re.search(TRAINING_VARIABLES, name))
        yield Change(kind, name, first, second, is_minor, launch if launches > 1 else None)


def ranked(found: list[Change]) -> list[Change]:
    return sorted(found, key=lambda change: (change.minor, _ORDER.index(change.kind)))


def _differing(a: Mapping[str, Any], b: Mapping[str, Any]) -> Iterator[tuple[str, str | None, str | None]]:
    for name in {**a, **b}:
        if a.get(name) != b.get(name):
            yield name, *(None if side.get(name) is None else str(side[name]) for side in (a, b))  # type: ignore[misc]


def _flags(a: Plan, b: Plan) -> Iterator[Change]:
    plans = (replace(plan, steps=tuple(replace(one, env=()) for one in plan.launches)) for plan in (a, b))
    for place, left, right in paired_launches(*plans):
        for name, first, second in command_differences(left, right):
            if not is_noise_setting(name):
                # What the files hold is told by key, so their names alone change nothing.
                renames_a_config = _is_config(first, left) and _is_config(second, right)
                is_minor = name == "directory" or is_bookkeeping(name.rpartition(" ")[2]) or renames_a_config
                yield Change("flag", name, first, second, is_minor, place)


def _is_config(value: str | None, launch: Launch | None) -> bool:
    if not value or not launch or not launch.configs:
        return False
    paths = {os.path.join("" if word.startswith("<WORKDIR>") else launch.cwd, word) for word in _words(value)}
    return set(map(os.path.normpath, paths)) <= {config.path for config in launch.configs}


def _words(value: str) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError:
        return [value]


def config_changes(a: Plan, b: Plan) -> Iterator[Change]:
    for place, left, right in paired_launches(a, b):
        for name, first, second in config_differences(left, right):
            key = name.partition(": ")[2]
            renames_a_config = _is_config(first, left) and _is_config(second, right)
            yield Change("config", name, first, second, is_bookkeeping(key) or renames_a_config, place)


def compared_configs(a: Plan, b: Plan) -> set[str]:
    """The paths that `config_changes` covers, and whose fingerprints would only repeat it."""
    launches = (*a.launches, *b.launches)
    if any(launch.configs is None for launch in launches):
        return set()
    configs = [config for launch in launches for config in launch.configs or ()]
    return {config.path for config in configs} - {config.path for config in configs if config.text == TOO_LARGE}


def trainer_environment(record: Record) -> dict[str, str]:
    launch = main_launch(record.plan)
    environ = job_of(launch, record.environment).environ if launch else record.environment
    return {name: value for name, value in environ.items() if not is_noise_variable(name)}


def _environment(a: Record, b: Record) -> Iterator[Change]:
    own = {change.name for one in (a, b) for launch in portable(one.plan).launches for change in launch.env}
    for name, first, second in _differing(trainer_environment(a), trainer_environment(b)):
        if _is_digest_of(first, name, b) or _is_digest_of(second, name, a):
            continue
        yield Change("environment", name, first, second, name not in own and not re.search(TRAINING_VARIABLES, name))


def _parsed_settings(a: Record, b: Record, told: list[Change]) -> Iterator[Change]:
    """Those that no flag or config explains, such as a changed default."""
    explained = {words_of(re.split(r"[ .]", change.name)[-1]) for change in told if change.kind in ("flag", "config")}
    left, right = (one.probe.settings for one in (a, b))
    for launch in sorted(left.keys() & right.keys()):
        sides = (
            {n: v.replace(one.summary["workdir"], "<WORKDIR>") for n, v in own[launch].items()}
            for one, own in ((a, left), (b, right))
        )
        for name, first, second in _differing(*sides):
            if words_of(name.rpartition(".")[2]) not in explained and not is_noise_setting(f"--{name}"):
                yield Change(
                    "setting", name, first, second, is_bookkeeping(name), int(launch) if len(left) > 1 else None
                )


def _variables_of_other_launches(a: Plan, b: Plan) -> Iterator[Change]:
    """`_environment` covers the trainer's."""
    main = main_launch(portable(a))
    for place, left, right in paired_launches(a, b):
        if left and right and left != main:
            own = ({change.name: change.value for change in launch.env} for launch in (left, right))
            for name, first, second in _differing(*own):
                if not is_noise_variable(name):
                    yield Change("environment", name, first, second, launch=place)


def _is_digest_of(value: str | None, name: str, other: Record) -> bool:
    """An earlier release may have stored a value of which the other record has the digest."""
    if value is None or value == reference(name):
        return False
    digests = [digest for one, digest in other.digests.values.items() if one[:2] == ("environment", name)]
    return bool(digests) and any(key.digest(value) in digests for key in keys_of(other))


def provenance_changes(a: Mapping[str, Any], b: Mapping[str, Any], configs: set[str]) -> Iterator[Change]:
    inputs = ({key: one for key, one in side["inputs"].items() if one.get("path") not in configs} for side in (a, b))
    yield from _inputs(*inputs)
    paths = {os.path.realpath(str(entry.get("path"))) for side in (a, b) for entry in side["inputs"].values()}
    paths.update(map(os.path.realpath, configs))
    of_code = list(_code(a["code"] or {}, b["code"] or {}, paths))
    yield from of_code
    yield from _observed(a.get("observed") or {}, b.get("observed") or {}, paths, of_code)
    packages = [{**(side["packages"] or {}), "python": (side["python"] or {}).get("version")} for side in (a, b)]
    if a["packages"] and b["packages"]:
        for name, first, second in _differing(*packages):
            yield Change("package", name, first, second, not may_move_a_loss(name))
    for name, first, second in _differing(a["hardware"] or {}, b["hardware"] or {}):
        yield Change("hardware", name, first, second, name in ("kernel", "cpu count"))


def _observed(a: Mapping[str, Any], b: Mapping[str, Any], told: set[str], of_code: list[Change]) -> Iterator[Change]:
    """Files that both trainers opened. Which ones a run gets to depends on its length."""
    names = {change.name.removeprefix("uncommitted ") for change in of_code}
    for name in sorted(a.keys() & b.keys()):
        path = str(b[name].get("path"))
        is_told = path in told or any(path.endswith(f"/{one}") for one in names)
        if not is_told and not (b[name].get("role") == "code" and "commit" in names):
            yield from (
                change._replace(name=f"{name}, which the trainer read")
                for change in _inputs({name: a[name]}, {name: b[name]})
            )


def _inputs(a: Mapping[str, Any], b: Mapping[str, Any]) -> Iterator[Change]:
    for key in {**a, **b}:
        first, second = a.get(key) or {}, b.get(key) or {}
        entry = second or first
        kind = "code" if entry.get("role") == "code" else "data"
        name = f"{key} ({os.path.basename(str(entry.get('path')))})"
        if first.get("digest") != second.get("digest"):
            inside = [file for file, *_ in _differing(first.get("files") or {}, second.get("files") or {})]
            if inside and first.get("digest") and second.get("digest"):
                name += f", in {some(inside, _MOST_NAMED)}"
            yield Change(kind, name, _described(first), _described(second))
        elif _in_the_whole(first, second, "sizes"):
            counts = (f"{side['whole'].get('count')} files, {side['whole']['sizes'][:12]}" for side in (first, second))
            yield Change(kind, name, next(counts), next(counts))
        elif not _is_read_in_full(entry) and (
            first.get("modified") != second.get("modified") or _in_the_whole(first, second, "dates")
        ):
            yield Change(kind, f"{name}, modified since", _described(first), "the same, as far as that shows", True)


def _in_the_whole(a: Mapping[str, Any], b: Mapping[str, Any], field: str) -> bool:
    """Whether it differs between the whole listings of two folders."""
    return bool(a.get("whole") and b.get("whole") and a["whole"].get(field) != b["whole"].get(field))


def _is_read_in_full(entry: Mapping[str, Any]) -> bool:
    return entry.get("kind") == "full" and entry.get("whole", entry).get("count") == entry.get("count")


def _described(entry: Mapping[str, Any]) -> str | None:
    return (
        f"{str(entry['digest'])[:12]} ({entry.get('kind')}, {entry.get('bytes')} bytes)" if "digest" in entry else None
    )


def _code(a: Mapping[str, Any], b: Mapping[str, Any], told: set[str]) -> Iterator[Change]:
    """`told` are the paths that have a fingerprint of their own."""
    if "others" in a and "others" in b and a["others"] != b["others"]:
        yield Change("code", "further uncommitted files", a["others"], b["others"])
    if "sources" in a and "sources" in b:
        for name, first, second in _differing(a["sources"], b["sources"]):
            if os.path.join(b.get("root") or "", name) not in told:
                yield Change("code", name, first, second, None in (first, second))
    if "sources" in a or "sources" in b:
        return
    if a.get("commit") != b.get("commit"):
        yield Change("code", "commit", *(side.get("commit") and str(side["commit"])[:12] for side in (a, b)))  # type: ignore[arg-type]
    untracked = {*a.get("untracked", ()), *b.get("untracked", ())}
    for name, first, second in _differing(a.get("changed") or {}, b.get("changed") or {}):
        path = os.path.join(b.get("root") or a.get("root") or "", name)
        # A run may itself write new files, such as a copy of its config.
        is_new = name in untracked and None in (first, second)
        if not any(f"{path}/".startswith(f"{known}/") for known in told) and not (is_new and not name.endswith(".py")):
            plain = None if name in untracked else "as committed"
            yield Change("code", f"uncommitted {name}", first or plain, second or plain, is_new)
