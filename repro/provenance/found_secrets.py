"""The secrets that a run finds for itself: in private files, in the source, and in what the trainer's parser holds."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from repro.masking.secret_names import is_private_file
from repro.masking.secrets import private_file_secrets
from repro.masking.value_shapes import is_random_word, is_short_number

_MOST_SEARCHED_ENTRIES, _LARGEST_PRIVATE_BYTES, _MOST_OF_A_FILE = 5000, 1 << 16, 100
# Each one costs a pass over the log, and a test suite may have thousands.
_MOST_IN_THE_SOURCE = 200


class FoundSecrets:
    def __init__(self) -> None:
        # These are masked in what only people read: the log, stacks and errors.
        self.values: set[str] = set()
        # These also in code and commands. A password such as `postgres` is not among them, as it is a word too.
        self.unmistakable: set[str] = set()
        self._private: set[str] = set()

    def add_from_settings(self, values: Collection[str]) -> None:
        self.values.update(values)
        self.unmistakable.update(list(filter(_is_like_a_key, values)))

    def add_from_source(self, values: Collection[str]) -> None:
        room = max(0, _MOST_IN_THE_SOURCE - len(self.values))
        self.add_from_settings(sorted(value for value in values if len(value) > 7 or _is_like_a_key(value))[:room])

    def is_private(self, path: str) -> bool:
        return path in self._private or is_private_file(path)

    def read(self, path: str, named_by: str = "") -> None:
        """Learn a file's secrets, if its name or the flag that names it shows it to be private."""
        if path in self._private or not is_private_file(path, named_by) or not os.path.isfile(path):
            return
        self._private.update((path, os.path.realpath(path)))
        with suppress(OSError), open(path, "rb") as file:
            text = os.fsdecode(file.read(_LARGEST_PRIVATE_BYTES))
            secrets = sorted(private_file_secrets(text, path))[:_MOST_OF_A_FILE]
            self.values.update(secrets)
            self.unmistakable.update(list(filter(_is_unmistakable, secrets)))

    def search(self, root: str) -> None:
        """Read the private files that are nearest to a project's root, whether or not git ignores them."""
        from repro.provenance.project_files import entries

        for entry in islice(entries(root, ()), _MOST_SEARCHED_ENTRIES):
            self.read(entry.path)


def _is_like_a_key(value: str) -> bool:
    """A text that is only named like a secret, as a prompt's `answer_token` is, may stand all over the project."""
    return _is_unmistakable(value) and (bool(re.search(r"[0-9]", value)) or is_random_word(value))


def _is_unmistakable(value: str) -> bool:
    is_a_name = re.fullmatch(r"[A-Za-z][a-z]{0,15}([ _.-][a-z]{1,15}){0,2}|[A-Z]{1,16}(_[A-Z]{1,15}){0,2}", value)
    return len(value) > 5 and not is_a_name and not is_short_number(value) and not re.search(r"[\r\n]", value)
