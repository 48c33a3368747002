"""The state of a launch's code: a git checkout, else the source files in its folder."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import islice
from typing import Any

from repro.masking.secret_names import is_private_file
from repro.masking.secrets import config_secrets, mask_changes
from repro.provenance.file_digests import whole_digest
from repro.provenance.git import GitFailed, git
from repro.provenance.project_files import CODE, CONFIGS, MOST_SEARCHED_ENTRIES, entries, top_of_checkout
from repro.record.keyed_files import public_part

DIFF_LIMIT_BYTES = 4 << 20
# Further files share one digest.
MOST_NAMED_FILES = 10_000
_MOST_IN_THE_DIFF, _LARGEST_IN_THE_DIFF = 1000, 1 << 20


def code_state(folder: str, written: Collection[str] = ()) -> tuple[dict[str, Any], str]:
    """Return it with the uncommitted diff, not yet masked. `written` are the folders of the run's own output."""
    try:
        checkout = _checkout_of(folder)
    except GitFailed as error:
        return _without_git(top_of_checkout(folder) or folder, written, str(error)), ""
    diff = checkout.diff()
    is_cut = len(os.fsencode(diff)) >= DIFF_LIMIT_BYTES or len(checkout.edited) > _MOST_IN_THE_DIFF
    state = {**checkout.state(), "diff_is_cut": is_cut}
    return state, diff.rpartition("\n")[0] if is_cut else diff


def version_in(folder: str) -> str | None:
    try:
        return code_version(_checkout_of(folder).state())
    except GitFailed:
        return None


def _checkout_of(folder: str) -> _Checkout:
    return _Checkout(git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))


class _Checkout:
    """With its submodules, and the checkouts that lie inside it."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.commit: str | None = None
        self.branch = "HEAD"
        self.digests: dict[str, str] = {}
        self.edited: list[str] = []
        self.untracked: list[str] = []
        self.gaps: list[str] = []
        # Unlike `git diff`, this reads no large file into memory.
        options = ("--porcelain=v2", "-z", "--branch", "--no-renames", "-uall", "--ignore-submodules=none")
        for line in git(root, "status", *options).split("\0")[:-1]:
            self._read(line)
        # `git status` passes over files that are marked as unchanged.
        for line in git(root, "ls-files", "-v", "-z").split("\0")[:-1]:
            if line[0] not in "HM" and os.path.isfile(os.path.join(root, line[2:])):
                self._add(line[2:], self.edited)

    def _read(self, line: str) -> None:
        if line.startswith("# branch.oid ") and not line.endswith("(initial)"):
            self.commit = line.split(" ")[2]
        elif line.startswith("# branch.head ") and not line.endswith("(detached)"):
            self.branch = line.split(" ")[2]
        elif line.startswith("? ") and line.endswith((*CODE, *CONFIGS, "/")):
            self._add(line[2:].rstrip("/"), self.untracked)
        elif line[0] in "1u":
            self._add(line.split(" ", 8 if line[0] == "1" else 10)[-1], self.edited)

    def _add(self, name: str, names: list[str]) -> None:
        path = os.path.join(self._root, name)
        if os.path.lexists(f"{path}/.git") and not os.path.islink(path):
            self._add_checkout(name, path)
            return
        names.append(name)
        try:
            self.digests[name] = whole_digest(path)[:16]
        except OSError as error:
            self.gaps.append(f"{name} could not be read: {error.strerror}")

    def _add_checkout(self, name: str, path: str) -> None:
        try:
            inner = _Checkout(path)
        except GitFailed as error:
            self.gaps.append(f"git could not read {name}: {error}")
            return
        self.digests[name] = (inner.commit or "no commit")[:16]
        self.digests |= {f"{name}/{file}": digest for file, digest in inner.digests.items()}
        self.untracked += (f"{name}/{file}" for file in inner.untracked)
        self.gaps += inner.gaps

    def state(self) -> dict[str, Any]:
        named = _named(self.digests)
        untracked = [name for name in self.untracked if name in named["changed"]]
        place = {"root": self._root, "commit": self.commit, "branch": self.branch}
        return {**place, **named, "untracked": untracked, "gaps": self.gaps}

    def diff(self) -> str:
        names = [name for name in self.edited if self._is_shown(name)][:_MOST_IN_THE_DIFF]
        options = ("--no-color", "--no-ext-diff", "--no-textconv", "--no-renames")
        with suppress(GitFailed):
            if names and self.commit:
                return git(self._root, "diff", "HEAD", *options, "--", *names, limit=DIFF_LIMIT_BYTES)
        return ""

    def _is_shown(self, name: str) -> bool:
        path = os.path.join(self._root, name)
        is_large = os.path.isfile(path) and os.path.getsize(path) > _LARGEST_IN_THE_DIFF
        return not is_large and not is_private_file(name)


def masked_diff(diff: str, secrets: Collection[str], is_private: Callable[[str], bool]) -> str:
    """Return a diff without its secrets. `is_private` is asked about each file's name."""
    known = {*secrets, *config_secrets(re.sub(r"(?m)^[-+]", " ", diff))}
    shown = []
    for file in re.split(r"(?m)^(?=diff --git )", diff):
        header = file.partition("\n")[0]
        if not is_private(header.rpartition(" b/")[2]):
            # Git's digests of the two versions would let a reader test guesses of a secret in them.
            shown.append(mask_changes(re.sub(r"(?m)^index .*\n", "", file), header, known))
    return "".join(shown)


def _named(digests: dict[str, str]) -> dict[str, Any]:
    """Code comes first, since a tracker may leave thousands of configs."""
    ordered = sorted(digests.items(), key=lambda item: (not item[0].endswith(CODE), item[0]))
    rest = ordered[MOST_NAMED_FILES:]
    others = f"{len(rest)} files, {hashlib.sha256(ascii(rest).encode()).hexdigest()[:16]}" if rest else None
    return {"changed": dict(ordered[:MOST_NAMED_FILES]), "others": others}


def _without_git(folder: str, written: Collection[str], why: str) -> dict[str, Any]:
    found = list(islice(entries(folder, written), MOST_SEARCHED_ENTRIES))
    gaps = [f"{folder} has too many files to search, and git failed: {why}"] * (len(found) == MOST_SEARCHED_ENTRIES)
    digests = {}
    for path in (entry.path for entry in found if entry.name.endswith(CODE)):
        try:
            digests[os.path.relpath(path, folder)] = whole_digest(path)[:16]
        except OSError as error:
            gaps.append(f"{path} could not be read: {error.strerror}")
    named = _named(digests)
    return {"root": folder, "without_git": why, "sources": named["changed"], "others": named["others"], "gaps": gaps}


def code_version(code: dict[str, Any]) -> str | None:
    """One word that is the same where the tracked code is."""
    if not code.get("commit"):
        return None
    untracked = set(code.get("untracked", ()))
    changed = dict(code.get("changed") or {})
    edits = sorted((name, public_part(changed[name])) for name in changed.keys() - untracked)
    return str(code["commit"])[:12] + (f"+{hashlib.sha256(str(edits).encode()).hexdigest()[:8]}" if edits else "")
