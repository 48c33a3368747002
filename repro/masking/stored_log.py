"""Blanking the secrets in a stored log. Each byte keeps its offset, and each line its end."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import IO

from repro.masking.secrets import SHORTEST_MASKED, spellings, whole_number
from repro.masking.token_shapes import Span, token_spans, url_spans
from repro.masking.value_shapes import is_numeric, may_hold_a_loss

# A secret may reach this far past the end of a block, as a private key does.
LONGEST_LINE = 1 << 14
_BLOCK_BYTES = 1 << 20


class LogMasker:
    """Finds tokens and the credentials in URLs by their shape, and the values that it is given."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        # As a block is searched: one character for each byte.
        self._spelled: set[str] = set()

    def add(self, secrets: Iterable[str]) -> bool:
        """Return whether there is anything new to look for."""
        count, new = len(self._spelled), set(secrets) - self._given
        self._given |= new
        for secret in new:
            if len(secret) >= SHORTEST_MASKED:
                self._spelled.update(os.fsencode(one).decode("latin-1") for one in spellings(secret))
        return len(self._spelled) > count

    def blanked(self, block: bytes, size: int, is_last: bool) -> tuple[bytes, int]:
        """Return the block without the secrets that begin in its first `size` bytes, and how far it is settled.

        Unless it is the last, a line that is still open waits, since it may end in half a secret.
        """
        text = block.decode("latin-1")
        if not is_last:
            size = max(text.rfind("\n", 0, size) + 1, text.rfind("\r", 0, size) + 1, size - LONGEST_LINE)
        spans = [span for span in (*token_spans(text), *url_spans(text), *self._known_spans(text)) if span[0] < size]
        if not spans:
            return block, size
        blanked = bytearray(block)
        for start, end in spans:
            blanked[start:end] = re.sub(rb"[^\r\n]", b"*", block[start:end])
        return bytes(blanked), size

    def _known_spans(self, text: str) -> Iterator[Span]:
        for secret in self._spelled:
            if secret not in text:
                continue
            if is_numeric(secret):
                yield from (one.span() for one in re.finditer(whole_number(secret), text) if not _is_by_a_loss(one))
            else:
                yield from (one.span() for one in re.finditer(re.escape(secret), text))


def _is_by_a_loss(number: re.Match[str]) -> bool:
    """A step or a loss may have the digits of a secret."""
    text, (start, end) = number.string, number.span()
    before, after = text[max(0, start - LONGEST_LINE) : start], text[end : end + LONGEST_LINE]
    return may_hold_a_loss((before.rpartition("\n")[2] + after.partition("\n")[0]).encode("latin-1"))


def without_tokens(log: IO[bytes]) -> Iterator[bytes]:
    """Read a log whose run may not have searched all of it, since it is still going or was killed."""
    masker, rest = LogMasker(), b""
    while block := rest + log.read(_BLOCK_BYTES + LONGEST_LINE - len(rest)):
        is_last = len(block) <= _BLOCK_BYTES
        blanked, settled = masker.blanked(block, min(len(block), _BLOCK_BYTES), is_last)
        yield blanked[:settled]
        rest = blanked[settled:]
