"""JSON over a socket, signed with a key that is itself never sent."""

from __future__ import annotations

import hashlib
import hmac
import json
import socket
import struct
import time
from typing import Any

LIMIT_BYTES = 4 << 20
# The header has a signature of its own, so that no more is read from a peer without the key.
_HEADER = struct.Struct("!I32s32s")


class BadMessage(ValueError):
    """It has the wrong signature, size or shape, or it ends early."""


def signed(key: bytes, body: bytes) -> bytes:
    digest = hashlib.sha256(body).digest()
    return _HEADER.pack(len(body), digest, _signature(key, len(body), digest)) + body


def _signature(key: bytes, size: int, digest: bytes) -> bytes:
    return hmac.digest(key, b"%d %b" % (size, digest), "sha256")


def seconds_until(deadline: float) -> float:
    """As a socket's timeout, where 0 would mean not to block."""
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


class Reader:
    """Takes one message, as its pieces arrive."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._data = bytearray()
        self._size = _HEADER.size
        self._digest = b""
        self.value: Any = None

    @property
    def is_signed(self) -> bool:
        return bool(self._digest)

    def read(self, connection: socket.socket) -> bool:
        """Receives once. Gives whether the message is whole, and so in `value`."""
        piece = connection.recv(self._size - len(self._data))
        if not piece:
            raise BadMessage
        self._data += piece
        if len(self._data) < self._size:
            return False
        if not self.is_signed:
            self._take_header()
            return False
        self._take_body()
        return True

    def wait(self, connection: socket.socket, deadline: float) -> Any:
        while True:
            connection.settimeout(seconds_until(deadline))
            if self.read(connection):
                return self.value

    def _take_header(self) -> None:
        size, digest, signature = _HEADER.unpack(self._data)
        if not hmac.compare_digest(signature, _signature(self._key, size, digest)) or not 0 < size <= LIMIT_BYTES:
            raise BadMessage
        self._size, self._digest = size, digest
        self._data.clear()

    def _take_body(self) -> None:
        if hashlib.sha256(self._data).digest() != self._digest:
            raise BadMessage
        try:
            self.value = json.loads(self._data)
        except (ValueError, RecursionError):
            raise BadMessage from None
