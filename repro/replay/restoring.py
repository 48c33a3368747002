"""Writing a run's snapshot into a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from repro.compat.paths import is_under
from repro.errors import ReproError
from repro.masking.secrets import MASK
from repro.messages import some
from repro.provenance.project_files import is_source
from repro.provenance.snapshot_taking import LARGEST_FILE_BYTES, MOST_BYTES
from repro.record.model import Damaged, Record
from repro.record.snapshot import Snapshot

# Files from outside the project go here, followed by their absolute paths.
OUTSIDE = ".repro-outside"
_MOST_LINKED, _MOST_NAMED, _MOST_MASKS_IN_A_LINE = 100_000, 5, 2


def snapshot_of(record: Record) -> Snapshot:
    if snapshot := Snapshot.of(record):
        return snapshot
    commit = record.provenance["code"].get("commit")
    advice = f"; it ran the commit {str(commit)[:12]}, with the changes in its code.diff" if commit else ""
    raise ReproError(f"the record {record.id} has no snapshot of its code{advice}", 2)


def place_of(name: str, tree: Path) -> Path:
    return tree / OUTSIDE / name.lstrip("/") if name.startswith("/") else tree / name


def write_tree(snapshot: Snapshot, tree: Path) -> None:
    """Into an empty folder. Links come last, and have nothing below them, so that no file is written through one."""
    size = 0
    for name, entry in sorted(snapshot.files.items(), key=lambda item: item[1].kind == "link"):
        content, path = snapshot.content(entry.digest), place_of(name, tree)
        size += len(content)
        if size > 2 * MOST_BYTES or os.path.realpath(path.parent) != str(
            tree.resolve() / path.parent.relative_to(tree)
        ):
            raise Damaged(snapshot.root, f"its snapshot cannot hold {name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.kind == "link":
            path.symlink_to(os.fsdecode(content))
            continue
        mode = 0o777 if entry.kind == "program" else 0o666
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)


def confine_links(snapshot: Snapshot, tree: Path, reserved: Collection[str]) -> dict[str, str]:
    """Remove each restored link through which a write could leave the tree, and return them with their targets.

    `reserved` are the names in the tree that are written to next. A link to a stored file leads to its copy.
    """
    links = [name for name, entry in snapshot.files.items() if entry.kind == "link"]
    targets = {name: os.readlink(place_of(name, tree)) for name in links}
    for name, target in targets.items():
        was = os.path.normpath(os.path.join(snapshot.root, os.path.dirname(name), target))
        if was in snapshot.files:
            copy = place_of(was, tree)
        elif os.path.isabs(target) and is_under(was, snapshot.root):
            copy = tree / os.path.relpath(was, snapshot.root)
        else:
            continue
        link = place_of(name, tree)
        link.unlink()
        link.symlink_to(os.path.relpath(copy, link.parent))
    ours = [str(tree / name) for name in reserved]

    def is_confined(link: Path) -> bool:
        end = os.path.realpath(link)
        return is_under(end, str(tree)) and not is_under(end, *ours) and not is_under(str(link), *ours)

    removed: dict[str, str] = {}
    # Without one link, another that passed through it leads elsewhere.
    while leaving := [name for name in links if name not in removed and not is_confined(place_of(name, tree))]:
        for name in leaving:
            place_of(name, tree).unlink()
            removed[name] = targets[name]
    return removed


def fill_in_secrets(snapshot: Snapshot, tree: Path, project: Path) -> set[str]:
    """From the project's own files, where they differ from the stored ones in nothing else. Gives their names."""
    filled = set()
    for name in snapshot.named("inexact").keys() & snapshot.files.keys():
        with suppress(OSError), (project / name).open("rb") as file:
            content, path = file.read(LARGEST_FILE_BYTES), place_of(name, tree)
            if not path.is_symlink() and _fits(content, path.read_bytes()):
                path.write_bytes(content)
                filled.add(name)
    return filled


def _fits(content: bytes, stored: bytes) -> bool:
    own, wanted = content.split(b"\n"), stored.split(b"\n")
    mask = MASK.encode()
    patterns = (b".+".join(map(re.escape, line.split(mask, _MOST_MASKS_IN_A_LINE))) for line in wanted)
    pairs = zip(own, wanted, patterns, strict=False)
    return len(own) == len(wanted) and all(a == b or (mask in b and re.fullmatch(one, a)) for a, b, one in pairs)


def link_the_rest(tree: Path, project: Path, left_out: Collection[str], inside: str = "") -> None:
    """Data and weights. A source file that the run did not have stays out, since it could change what is imported."""
    with suppress(OSError), os.scandir(project) as entries:
        for _, entry in zip(range(_MOST_LINKED), entries, strict=False):
            place, name = tree / entry.name, inside + entry.name
            if place.is_symlink() and not place.exists():
                place.unlink()
            if not os.path.lexists(place):
                if name in left_out or not (is_source(entry.name) or entry.name == "__pycache__"):
                    place.symlink_to(entry.path)
            elif place.is_dir() and not place.is_symlink():
                link_the_rest(place, Path(entry.path), left_out, f"{name}/")


def shortcomings(snapshot: Snapshot, mended: Collection[str] = ()) -> Iterator[str]:
    """What the restored tree does not have as it was."""
    for field in ("inexact", "left_out"):
        yield from _by_reason({name: why for name, why in snapshot.named(field).items() if name not in mended}, field)


def _by_reason(reasons: Mapping[str, str], field: str) -> Iterator[str]:
    for why in dict.fromkeys(reasons.values()):
        names = some([name for name in reasons if reasons[name] == why], _MOST_NAMED)
        yield f"not restored, since it {why}: {names}" if field == "left_out" else f"{why}: {names}"
