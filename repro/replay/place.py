"""Where a replay runs: in the run's own folder, in another copy of the project, or in its restored snapshot."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from repro import messages
from repro.compat.paths import is_under
from repro.errors import ReproError
from repro.messages import printable
from repro.record.model import Record
from repro.record.store import Store
from repro.replay.relocation import Relocation, inside_of, root_above, root_of
from repro.replay.replaying import Replay
from repro.replay.requirements import restored_programs
from repro.replay.restoring import fill_in_secrets, link_the_rest, shortcomings, snapshot_of, write_tree


@contextmanager
def replay_of(
    record: Record, store: Store, present: Mapping[str, str], workdir: Path | None, restores: bool
) -> Iterator[Replay]:
    """`workdir` stands for the run's own directory."""
    if workdir and not workdir.is_dir():
        raise ReproError(f"--workdir {workdir} is not a folder", 2)
    is_own = _is_at_home(record, store)
    if not (workdir or restores or is_own):
        other = "--restore runs its stored code, and --workdir DIR a copy of the project, such as `.`"
        place = "this project" if os.path.isdir(record.plan.workdir) else "here"
        raise ReproError(f"{record.id} ran in {record.plan.workdir}, which is not {place}; {other}", 2)
    workdir = (workdir or (Path(record.plan.workdir) if is_own else store.cwd)).resolve()
    with TemporaryDirectory(prefix="restored-") as scratch:
        tree = Path(scratch).resolve() / (os.path.basename(root_of(record)) or "project") if restores else None
        if tree:
            _restore(record, tree, workdir)
        relocation = Relocation(record, present, workdir, tree)
        relocation.programs = restored_programs(workdir) if relocation.is_elsewhere else None
        is_moved = tree or not is_own or str(workdir) != os.path.realpath(record.plan.workdir)
        replay = Replay(record, present, relocation if is_moved else None, Path(scratch, ".configs"), restores)
        if relocation.is_elsewhere and is_moved and (paths := replay.paths_outside(scratch, str(workdir))):
            messages.warn(printable(f"the replay still uses the recorded paths {messages.some(paths, 5)}"))
        elif not is_moved and not is_under(str(store.cwd), root_of(record)):
            messages.note(printable(f"repro: replaying in {workdir}"))
        yield replay


def _is_at_home(record: Record, store: Store) -> bool:
    """Whether its folder is the one that the user is in, or one that the user has run it in from here."""
    here, workdir = os.path.realpath(store.cwd), os.path.realpath(record.plan.workdir)
    if not os.path.isdir(workdir):
        return False
    if here == workdir or (is_under(workdir, root := os.path.realpath(root_of(record))) and is_under(here, root)):
        return True
    home = os.path.realpath(store.home)
    is_in_our_store = isinstance(record.folder, str) and is_under(os.path.realpath(record.folder), home)
    # A store that was copied with its project still names the first folder.
    return (
        is_in_our_store
        and record.summary.get("store", home) == home
        and os.stat(str(record.folder)).st_uid == os.getuid()
    )


def _restore(record: Record, tree: Path, workdir: Path) -> None:
    snapshot, project = snapshot_of(record), root_above(record, workdir)
    try:
        (tree / inside_of(record)).mkdir(parents=True)
        write_tree(snapshot, tree)
    except OSError as error:
        raise ReproError(
            f"cannot restore to {error.filename}: {error.strerror}; TMPDIR names another place", 2
        ) from None
    mended = fill_in_secrets(snapshot, tree, project) if project else set()
    left_out = snapshot.named("left_out")
    link_the_rest(*((tree, project) if project else (tree / inside_of(record), workdir)), left_out)
    mended |= {name for name in left_out if not name.startswith("/") and (tree / name).exists()}
    messages.note(printable(f"repro: running the code of {record.id}, with the other files of {workdir}"))
    for line in shortcomings(snapshot, mended):
        messages.warn(printable(line))
