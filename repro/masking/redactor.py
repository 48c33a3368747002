"""Masking secrets in a stream of output."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable

from repro.masking.secrets import MASK, SHORTEST_MASKED, assigned_secrets, mask_text, secret_values, whole_number
from repro.masking.value_shapes import is_numeric, may_hold_a_loss

_ECHO_LIMIT_BYTES = 1 << 13
_MOST_SECRETS = 500


class Secrets:
    """The values that a run knows as secret. More become known as it goes on."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values: set[str] = set()
        self.longest_first: list[bytes] = []
        # Those that a loss or a step may also spell, each with its pattern.
        self.numbers: dict[bytes, bytes] = {}
        self.on_new: Callable[[bytes], None] | None = None
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        for value in set(values) - self.values:
            if len(self.values) >= _MOST_SECRETS:
                return
            self.values.add(value)
            if len(value) < SHORTEST_MASKED:
                continue
            if is_numeric(value):
                self.numbers = {**self.numbers, value.encode(): whole_number(value).encode()}
            else:
                self.longest_first = sorted([*self.longest_first, os.fsencode(value)], key=len, reverse=True)
            if self.on_new:
                self.on_new(os.fsencode(value))


class Redactor:
    """Masks also across chunks. It holds back only what may be the start of a secret, or of a line of `set -x`."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = b""
        self._starts_line = True

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        cut = len(data)
        # A search for one byte is fifty times as fast as one for two.
        if b"+" in data and (data.startswith(b"+") or b"\n+" in data):
            data = self._without_echoed_secrets(data)
            cut = self._start_of_open_echo(data)
        secrets = self._secrets.longest_first
        for secret in secrets:
            if secret in data:
                data = data.replace(secret, MASK.encode())
                cut = self._start_of_open_echo(data)
        cut = min([cut, *(_start_of_partial(data, secret) for secret in secrets)])
        if self._secrets.numbers:
            cut = min(cut, _start_of_open_number_line(data))
        self._held = data[cut:]
        self._starts_line = data[cut - 1 : cut] == b"\n" if cut else self._starts_line
        return self._without_numbers(data[:cut])

    def rest(self) -> bytes:
        return self.feed(b"\n")[:-1] + self._held if self._held else b""

    def _without_numbers(self, data: bytes) -> bytes:
        for number, pattern in self._secrets.numbers.items():
            if number in data:
                lines = data.splitlines(keepends=True)
                data = b"".join(one if may_hold_a_loss(one) else re.sub(pattern, MASK.encode(), one) for one in lines)
        return data

    def _start_of_open_echo(self, data: bytes) -> int:
        start = data.rfind(b"\n") + 1
        is_open = (start or self._starts_line) and re.match(rb"\++( |\Z)", data[start : start + 100])
        return start if is_open and len(data) - start < _ECHO_LIMIT_BYTES else len(data)

    def _without_echoed_secrets(self, data: bytes) -> bytes:
        """`set -x` shows a value as it is assigned, before any launch has it."""

        def masked(match: re.Match[bytes]) -> bytes:
            line = os.fsdecode(match[0])
            words = [word.replace("'", "") for word in re.findall(r"(?:'[^']*'|\S)+", line)[1:]]
            assigned = {
                name: value for name, _, value in (word.partition("=") for word in words) if name.isidentifier()
            }
            found = (assigned_secrets(line) | secret_values(words, assigned)) - {MASK}
            self._secrets.add(found)
            return os.fsencode(mask_text(line, found))

        return re.sub(rb"(?m)^\++ [^\n]{1,%d}(?=\n)" % _ECHO_LIMIT_BYTES, masked, data)


def _start_of_open_number_line(data: bytes) -> int:
    """Only the whole line tells whether a number is a result."""
    start = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    is_held = len(data) - start < _ECHO_LIMIT_BYTES and re.search(rb"[0-9]|(?i:loss)", data[start:])
    return start if is_held else len(data)


def _start_of_partial(data: bytes, secret: bytes) -> int:
    start = data.find(secret[0], max(0, len(data) - len(secret) + 1))
    while start >= 0 and not secret.startswith(data[start:]):
        start = data.find(secret[0], start + 1)
    return start if start >= 0 else len(data)
