"""Taking the snapshot of a run's source and configs. It only reads the project."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from repro.compat.paths import is_under
from repro.masking.secrets import config_secrets, known_spans, mask_known, mask_source, mask_text, source_secrets
from repro.provenance.found_secrets import FoundSecrets
from repro.provenance.git import GitFailed, git
from repro.provenance.project_files import CODE, CONFIGS, is_source, project_files
from repro.record.keyed_files import masked_digest
from repro.record.objects import Objects, digest_of
from repro.record.snapshot import Entry

LARGEST_FILE_BYTES, MOST_BYTES, MOST_FILES = 2 << 20, 200 << 20, 50_000
MOST_COMMITS, _MOST_NAMED, _MOST_CHANGES = 200, 100, 5000
_MOST_WAITING_BYTES = 16 << 20


class SnapshotTaker:
    def __init__(
        self, root: str, objects: Objects, secrets: Collection[str], found: FoundSecrets | None = None
    ) -> None:
        """`secrets` grows as the run goes on. `found` learns those of the project's files."""
        self.root, self._objects, self._secrets, self._found = root, objects, secrets, found or FoundSecrets()
        self._found.search(root)
        # What becomes known later waits for `mask_again`, so that no file depends on the order of the others.
        self._found_so_far = self._found.unmistakable
        self._masked_everywhere = {*secrets, *self._found_so_far}
        self._masked: set[str] = set()
        # The answers of `public_digest` for files that are not in the snapshot.
        self._unstored: dict[str, str | None] = {}
        self._waiting: dict[str, bytes] = {}
        self._waiting_bytes = 0
        self.write_error: OSError | None = None
        # Further values to mask.
        self.guessed: set[str] = set()
        self.files: dict[str, Entry] = {}
        self._left_out: dict[str, str] = {}
        self._inexact: dict[str, str] = {}
        self._commits: list[list[str]] = []
        self._bytes = 0
        # Each file's size and date as it was last stored; and by launch, those that had changed or gone by then.
        self._seen: dict[str, tuple[int, int] | None] = {}
        self._later: dict[int, list[str]] = {}

    def add_project(self, folder: str, began: float, written: Collection[str], data: Collection[str]) -> None:
        """`written` are the places of the run's output, and `data` those of its data and weights."""
        # A home folder, or a root that only holds projects, is not one itself.
        if folder in ("/", "/tmp", os.path.expanduser("~")) and not os.path.lexists(f"{folder}/.git"):
            self._left_out[folder] = "is not a project's own folder, so only the files that the run used are stored"
            return
        paths = (path for path in project_files(folder, written) if is_source(path) or not is_under(path, *data))
        dated = {}
        for path in islice(paths, 2 * MOST_FILES):
            with suppress(OSError):
                dated[path] = os.lstat(path).st_mtime
        # The newest are the likeliest to be edited again while this goes on. A newer one is the run's own.
        for path in sorted(dated, key=lambda path: (not is_source(path), -dated[path])):
            if dated[path] <= began or path.endswith(CODE):
                self.add(path, began)
        if folder == self.root:
            self._note_commits()

    def add_changes(self, launch: int, began: float) -> None:
        """A sweep may edit a file, or check out another commit, before each launch."""
        for name, before in list(self._seen.items()):
            path = os.path.join(self.root, name)
            if (now := _size_and_date(path)) == before:
                continue
            self._seen[name] = now
            if sum(map(len, self._later.values())) >= _MOST_CHANGES:
                self._inexact.setdefault(name, "was changed between launches, past the limit of such changes")
                continue
            self._later.setdefault(launch, []).append(name)
            with suppress(OSError):
                if why := self._stored(_later_name(launch, name), path, began):
                    self._inexact.setdefault(name, f"was changed between launches, and then {why}")

    def _note_commits(self) -> None:
        with suppress(GitFailed):
            lines = git(self.root, "log", f"-{MOST_COMMITS}", "--no-show-signature", "--format=%H %s").splitlines()
            self._commits = [
                mask_text(line[:240], {*self._secrets, *self._found_so_far}).split(" ", 1) for line in lines
            ]

    def add_all(self, paths: Iterable[str], began: float) -> None:
        """Those that the run is known to use, wherever they are. A link is followed."""
        for path in paths:
            self.add(os.path.realpath(path), began)
            if is_under(path, self.root) and os.path.islink(path):
                self.add(path, began)

    def _name_of(self, path: str) -> str:
        return path.removeprefix(f"{self.root.rstrip('/')}/") if is_under(path, self.root) else path

    def add(self, path: str, began: float) -> None:
        name = self._name_of(path)
        if name in self.files or name in self._left_out:
            return
        try:
            before = _size_and_date(path)
            if why := self._stored(name, path, began):
                self._left_out[name] = why
            elif path.endswith((*CODE, *CONFIGS)):
                self._seen[name] = before
        except FileNotFoundError:
            pass
        except (PermissionError, NotADirectoryError) as error:
            if error.filename != path:
                raise
            self._left_out[name] = f"could not be read: {error.strerror}"

    def _stored(self, name: str, path: str, began: float) -> str | None:
        """Store the file, or return why it is left out."""
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            self._put(name, os.fsencode(os.readlink(path)), "link")
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        if self._found.is_private(path):
            self._found.read(path)
            return "may hold credentials"
        if status.st_size > LARGEST_FILE_BYTES:
            return f"is over {LARGEST_FILE_BYTES >> 20} MiB"
        if len(self.files) >= MOST_FILES or self._bytes + status.st_size > MOST_BYTES:
            return f"is past the limit of {MOST_FILES:,} files and {MOST_BYTES >> 20} MiB"
        with open(path, "rb") as file:
            content = file.read(LARGEST_FILE_BYTES)
        if b"\0" in content:
            return "is binary"
        self._bytes += len(content)
        self._add_content(name, content, "program" if status.st_mode & 0o100 else "file")
        if status.st_mtime > began and path.endswith((*CODE, *CONFIGS)):
            self._inexact.setdefault(name, "was changed after the launch, before it could be stored")
        return None

    def _add_content(self, name: str, content: bytes, kind: str) -> None:
        """A content that is stored already has been searched for secrets before."""
        text, known = os.fsdecode(content), {*self._secrets, *self.guessed, *self._found_so_far}
        if self._objects.has(content) and not any(known_spans(text, known)):
            self.files[name] = Entry(digest_of(content), kind)
            return
        # A config's secret may stand in it a second time, under another name.
        shown = mask_source(text, name, known if name.endswith(CODE) else known | config_secrets(text))
        if shown != text:
            self._found.add_from_source(source_secrets(text, name))
            self._note_masked(name)
        self._put(name, os.fsencode(shown), kind)

    def _note_masked(self, name: str) -> None:
        self._inexact[name] = "has *** in place of a secret"
        self._masked.add(name)

    def _put(self, name: str, content: bytes, kind: str) -> None:
        """The content waits, since a later file may show that it holds a secret."""
        self.files[name], self._waiting[name] = Entry(digest_of(content), kind), content
        self._waiting_bytes += len(content)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self._write_the_waiting()

    def _write_the_waiting(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        for name, content in waiting.items():
            try:
                self._objects.add(content)
            except OSError as error:
                del self.files[name]
                self._inexact.pop(name, None)
                self._left_out[name], self.write_error = "found no room in the store", error

    def mask_again(self) -> None:
        """Mask the secrets that have become known since the files were added."""
        if not (new := {*self._secrets, *self._found.unmistakable} - self._masked_everywhere):
            return
        self._unstored.clear()
        for name in list(self.files):
            if (entry := self.files.get(name)) and entry.kind != "link":
                text = os.fsdecode(
                    self._waiting[name] if name in self._waiting else self._objects.content(entry.digest)
                )
                if (shown := mask_known(text, new)) != text:
                    self._note_masked(name)
                    self._put(name, os.fsencode(shown), entry.kind)
        self._masked_everywhere |= new
        self._found_so_far |= new

    @property
    def version(self) -> object:
        """It changes whenever the snapshot does."""
        return dict(self.files), sum(map(len, list(self._later.values())))

    def public_digest(self, path: str) -> str | None:
        """Return a digest of the file that tells nothing of its secrets, or None if it holds none."""
        name = self._name_of(os.path.realpath(path))
        if name in self.files:
            return self.files[name].digest if name in self._masked else None
        if path not in self._unstored:
            self._unstored[path] = masked_digest(path, {*self._secrets, *self._found.unmistakable})
        return self._unstored[path]

    def document(self) -> dict[str, Any]:
        """Write what is not yet stored, and return the snapshot's description."""
        # At the end of a run that could not wait, files are still being added.
        added = dict(self.files)
        self._write_the_waiting()
        files = {name: added[name] for name in sorted(added) if name in self.files and not name.startswith("\0")}
        later = {
            str(launch): {name: self.files.get(_later_name(launch, name)) for name in names}
            for launch, names in list(self._later.items())
        }
        tree = json.dumps(files, separators=(",", ":"))
        return {
            "root": self.root,
            "owner": os.getuid(),
            "tree": self._objects.add(tree.encode(), is_index=True),
            "commits": self._objects.add(json.dumps([[*one, ""][:2] for one in self._commits]).encode(), is_index=True),
            "files": len(files),
            "bytes": self._bytes,
            "left_out": dict(islice(self._left_out.items(), _MOST_NAMED)),
            "left_out_count": len(self._left_out),
            "inexact": {name.rpartition("\0")[2]: why for name, why in list(self._inexact.items())},
            **({"later": later} if later else {}),
        }


def _later_name(launch: int, name: str) -> str:
    """No file has such a name, so each version is masked and stored as a file of its own is."""
    return f"\0{launch}\0{name}"


def _size_and_date(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_size, status.st_mtime_ns
    return None
