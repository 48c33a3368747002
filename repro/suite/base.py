"""Training another revision of the project beside the working tree, without touching the checkout."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from repro.analysis.judge import judge
from repro.analysis.verdict import Outcome, Verdict
from repro.errors import ReproError
from repro.messages import some
from repro.protection.folders import remove_tree
from repro.provenance.git import GitFailed, git
from repro.provenance.project_files import CODE, is_source
from repro.record.run_settings import differing, settings_of
from repro.targets.target import target_of
from repro.trace.setup import Setup
from repro.verify.repeating import Verification
from repro.verify.session import Session
from repro.verify.trials import TrialRun

# A larger file that has not changed is linked, and not copied.
_LARGEST_COPY, _MOST_NEIGHBOURS = 1 << 20, 1000
_SUBMODULE = "160000"


class BaseTree(NamedTuple):
    revision: str
    checkout: Path
    copy: Path
    # The files in which the working tree differs from it.
    changed: Sequence[str]

    def moved(self, text: str) -> str:
        return re.sub(rf"(?<![\w./-]){re.escape(str(self.checkout))}(?![\w.-])", lambda _: str(self.copy), text)

    def setup_of(self, setup: Setup) -> Setup:
        """A program of the environment stays, since that may lie inside the checkout."""
        is_installed = os.path.basename(os.path.dirname(setup.script)) == "bin"
        names = [name for name in setup.environ if name in (*setup.typed_variables, "PYTHONPATH", "PWD")]
        return replace(
            setup,
            script=setup.script if is_installed else self.moved(setup.script),
            args=tuple(map(self.moved, setup.args)),
            cwd=Path(self.moved(str(setup.cwd))),
            environ={**setup.environ, **{name: self.moved(setup.environ[name]) for name in names}},
        )


@contextmanager
def base_tree(revision: str, workdir: Path, parent: Path | None = None) -> Iterator[BaseTree]:
    """The copy is made under `parent`, or else in a temporary folder."""
    try:
        checkout = Path(git(str(workdir), "rev-parse", "--show-toplevel").removesuffix("\n"))
    except GitFailed as error:
        raise ReproError(f"--base needs a git checkout, and git says: {error}", 2) from None
    try:
        commit = git(str(checkout), "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    except GitFailed:
        advice = "name a branch, a tag or a commit; a shallow clone must fetch it first"
        raise ReproError(f"--base {revision!r} is no revision of {checkout}; {advice}", 2) from None
    folder = Path(tempfile.mkdtemp(prefix="repro-base-", dir=parent)).resolve()
    try:
        # A path such as `../data` must lead where it does from the checkout.
        with suppress(OSError):
            for entry in islice(os.scandir(checkout.parent), _MOST_NEIGHBOURS):
                if entry.name not in (checkout.name, folder.name):
                    (folder / entry.name).symlink_to(entry.path)
        try:
            changed = _write(checkout, commit, folder / checkout.name)
        except (GitFailed, subprocess.CalledProcessError) as error:
            said = os.fsdecode(getattr(error, "stderr", None) or str(error)).strip()
            raise ReproError(f"cannot copy the revision {revision}: {said}", 2) from None
        yield BaseTree(revision, checkout, folder / checkout.name, changed)
    finally:
        remove_tree(folder)


def _names(checkout: Path, *arguments: str) -> list[str]:
    return git(str(checkout), *arguments).split("\0")[:-1]


def _write(checkout: Path, commit: str, copy: Path) -> list[str]:
    """Return the files in which the working tree differs."""
    changed = _names(checkout, "diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", commit, "--")
    copied, is_changed = [], set(changed).__contains__
    copy.mkdir(parents=True, exist_ok=True)
    for entry in _names(checkout, "ls-tree", "-r", "-z", commit):
        facts, _, name = entry.partition("\t")
        mode, _, digest = facts.split()
        if mode == _SUBMODULE and (checkout / name / ".git").exists():
            changed += (f"{name}/{one}" for one in _write(checkout / name, digest, copy / name))
        elif is_changed(name) or not _is_large(checkout / name):
            copied.append(name)
        else:
            _link(checkout, copy, name)
    with tempfile.TemporaryDirectory() as folder:
        # With an index of its own, git leaves the checkout's alone.
        environ = {**os.environ, "GIT_INDEX_FILE": f"{folder}/index"}
        for words, text in (
            (["read-tree", commit], ""),
            (["checkout-index", "-z", "--stdin", f"--prefix={copy}/"], "\0".join(copied)),
        ):
            command = ["git", "-c", "core.sparseCheckout=false", "-C", str(checkout), *words]
            subprocess.run(command, input=os.fsencode(text), env=environ, capture_output=True, check=True)
    _link_the_rest(checkout, copy)
    return changed


def _is_large(path: Path) -> bool:
    return (
        path.is_file()
        and not path.is_symlink()
        and path.stat().st_size > _LARGEST_COPY
        and not path.name.endswith(CODE)
    )


def _link_the_rest(checkout: Path, copy: Path) -> None:
    """Link data that git ignores or does not know. New source stays out, since it could change what is imported."""
    untracked = ("ls-files", "-z", "--others", "--exclude-standard")
    for name in _names(checkout, *untracked, "--ignored", "--directory"):
        if "__pycache__" not in name:
            _link(checkout, copy, name.rstrip("/"))
    for name in _names(checkout, *untracked):
        if not name.endswith(CODE) or not is_source(name):
            _link(checkout, copy, name.rstrip("/"))
    _link(checkout, copy, ".git")


def _link(checkout: Path, copy: Path, name: str) -> None:
    place = copy / name
    # A folder on the way may be a link into the checkout already.
    if not os.path.lexists(place) and place.parent.resolve().is_relative_to(copy):
        with suppress(OSError):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(checkout / name)


def verify_unchanged(session: Session, base: BaseTree) -> Verification:
    setup = base.setup_of(session.target.setup)
    trial = session.trial.probing(level="modules", moved_tree=(str(base.checkout), str(base.copy)))
    try:
        run = session.measure(trial, f"the revision {base.revision}", target_of(setup))
    except ReproError as error:
        return Verification(Verdict(Outcome.FAILED, reason=str(error)), [session.first])
    if leaked := _read_from_the_checkout(run, base):
        reason = f"the base read {some(leaked, 3)} from the working tree, by an absolute path; make that path relative"
        return Verification(Verdict(Outcome.INCOMPARABLE, reason=reason), [run, session.first])
    return Verification(run.fault or judge(run.run, session.first.run), [run, session.first])


def _read_from_the_checkout(run: TrialRun, base: BaseTree) -> list[str]:
    facts = run.record.provenance
    read = {entry.get("path") for part in ("observed", "inputs") for entry in facts[part].values()}
    return [name for name in base.changed if str(base.checkout / name) in read]


def changes_since(base: BaseTree, before: TrialRun, after: TrialRun) -> Iterator[str]:
    own = [
        {name: _without_folders(value, run, base) for name, value in settings_of(run.record).items()}
        for run in (before, after)
    ]
    settings = [f"{name} {own[0].get(name, '(absent)')} -> {own[1].get(name, '(absent)')}" for name in differing(own)]
    if settings:
        yield f"changed settings: {some(settings, 8)}"
    if base.changed:
        yield f"changed files: {some(sorted(base.changed, key=lambda name: not name.endswith(CODE)), 8)}"


def _without_folders(value: str, run: TrialRun, base: BaseTree) -> str:
    return value.replace(run.record.summary.get("output") or "\0", "").replace(str(base.copy), str(base.checkout))
