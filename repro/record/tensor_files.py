"""Digests of the tensors in a checkpoint, with no framework, no code of the file's, and little memory.

It is run as a program of its own, with limits: it reads a JSON list of paths, and prints a line for each.
"""

from __future__ import annotations

import ast
import hashlib
import json
import math
import pickle
import re
import resource
import signal
import struct
import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import IO, Any, ClassVar, NamedTuple

MOST_ENTRIES, _DEEPEST, _LARGEST_HEADER = 200_000, 100, 100 << 20
_MOST_MEMORY_BYTES, _MOST_SECONDS, _SECONDS_OF_A_GIGABYTE = 1 << 30, 60, 120
_BLOCK_BYTES, _LONGEST_KEPT, _LARGEST_JSON = 1 << 20, 1024, 1 << 20
# In none of the formats that are read here, such a file has no known place for a date. Its bytes count as one tensor.
_BARE_WEIGHTS = (".pt", ".pth", ".ckpt", ".npy", ".pdparams", ".bin", ".onnx", ".gguf", ".ubj", ".msgpack")


class Contents(NamedTuple):
    # By their paths in the file. Each is a shape, a colon and a digest.
    tensors: dict[str, str]
    # Whole numbers, and tensors of them: counts, positions and random states.
    integers: dict[str, str]

    def add(self, key: str, is_float: bool, shape: Any, digest: str) -> None:
        if len(self.tensors) + len(self.integers) >= MOST_ENTRIES:
            raise ValueError(f"it has over {MOST_ENTRIES:,} entries")
        # One float may as well be a time.
        if not is_float or math.prod(shape) > 1:
            (self.tensors if is_float else self.integers)[key] = f"{'x'.join(map(str, shape))}:{digest[:16]}"


def digest_of(read: Callable[[int], bytes], size: int | None = None) -> str:
    """With no size, it reads to the end."""
    digest, left = hashlib.sha256(), sys.maxsize if size is None else size
    while left and (block := read(min(left, _BLOCK_BYTES))):
        digest.update(block)
        left -= len(block)
    if size is not None and left:
        raise EOFError("it ends too early")
    return digest.hexdigest()


def _of_text(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class _Blob(NamedTuple):
    digest: str


class _Storage(NamedTuple):
    kind: str
    key: str


class _Inert:
    """It stands for any class or function that a pickle names, and only keeps what it is given."""

    name: ClassVar[str] = ""
    arguments: tuple[Any, ...]
    items: list[tuple[Any, Any]]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> _Inert:
        made = super().__new__(cls)
        made.arguments, made.items = arguments, []
        return made

    def __call__(self, *arguments: Any) -> _Inert:
        return _Inert(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))

    def append(self, value: Any) -> None:
        self[len(self.items)] = value

    def add(self, _: Any) -> None:
        pass


@cache
def _inert_class(name: str) -> type[_Inert]:
    return type("Inert", (_Inert,), {"name": name})


def _reading_bytes(size_format: str, is_text: bool = False) -> Callable[[Any], None]:
    def load(unpickler: Any) -> None:
        (size,) = struct.unpack(size_format, unpickler.read(struct.calcsize(size_format)))
        if size > _LONGEST_KEPT:
            unpickler.append(_Blob(digest_of(unpickler.read, size)))
        else:
            unpickler.append(str(unpickler.read(size), "utf-8", "replace") if is_text else unpickler.read(size))

    return load


class _Unpickler(pickle._Unpickler):
    """The one in Python, whose reading of long values can be replaced."""

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BINBYTES[0]: _reading_bytes("<I"),
        pickle.BINBYTES8[0]: _reading_bytes("<Q"),
        pickle.BYTEARRAY8[0]: _reading_bytes("<Q"),
        pickle.BINUNICODE[0]: _reading_bytes("<I", is_text=True),
        pickle.BINUNICODE8[0]: _reading_bytes("<Q", is_text=True),
        pickle.READONLY_BUFFER[0]: lambda _: None,
    }

    def find_class(self, module: str, name: str) -> Any:
        return _inert_class(name)

    def persistent_load(self, identifier: Any) -> Any:
        _, kind, key, *_ = identifier
        return _Storage(getattr(kind, "name", ""), str(key))


class _Walk:
    def __init__(self, contents: Contents, storage_digest: Callable[[str], str]) -> None:
        self._contents, self._storage_digest = contents, storage_digest
        self._seen: set[int] = set()

    def visit(self, value: Any, key: str = "", depth: int = 0) -> None:
        if type(value) is int:
            self._contents.add(key, False, (), _of_text(value))
        if not isinstance(value, _Inert | dict | list | tuple) or id(value) in self._seen:
            return
        if depth > _DEEPEST:
            raise ValueError(f"it is nested over {_DEEPEST} deep")
        self._seen.add(id(value))
        if isinstance(value, _Inert) and self._takes_a_tensor(value, key):
            return
        if isinstance(value, list | tuple) and value and all(type(one) is int for one in value):
            self._contents.add(key, False, (len(value),), _of_text(*value))
            return
        for name, inner in self._inside(value):
            is_named = isinstance(name, str | int) and name != ""
            self.visit(inner, f"{key}/{name}".lstrip("/")[:300] if is_named else key, depth + 1)

    @staticmethod
    def _inside(value: Any) -> list[tuple[Any, Any]]:
        if not isinstance(value, _Inert):
            return list(value.items() if isinstance(value, dict) else enumerate(value))
        arguments = (
            [("", value.arguments[0])] if value.name.startswith("_rebuild_parameter") else [("", value.arguments)]
        )
        return [*arguments, *value.items, ("", value.state)]

    def _takes_a_tensor(self, value: _Inert, key: str) -> bool:
        arguments = value.arguments
        if arguments and isinstance(arguments[0], _Storage) and value.name.startswith("_rebuild_"):
            storage, offset, shape, strides = arguments[:4]
            kinds = " ".join([storage.kind, *(getattr(one, "name", "") for one in arguments if isinstance(one, type))])
            digest = _of_text(self._storage_digest(storage.key), offset, strides)
            self._contents.add(key, bool(re.search(r"(?i)float|half|double|complex", kinds)), shape, digest)
            return True
        if value.name == "_reconstruct" and isinstance(value.state, tuple) and len(value.state) == 5:
            _, shape, dtype, _, data = value.state
        elif value.name == "_frombuffer":
            data, dtype, shape = arguments[:3]
        else:
            return False
        # An array of objects has a list; and protocol 2 writes bytes as a call of `encode`.
        if isinstance(data, list):
            return False
        data = data.arguments if isinstance(data, _Inert) else data
        if (kind := str(dtype.arguments[0])[0]) in "fcuib":
            self._contents.add(key, kind in "fc", shape, _of_text(data))
        return True


def _read_archive(file: IO[bytes], contents: Contents) -> None:
    archive = zipfile.ZipFile(file)
    for name in archive.namelist():
        if name.endswith(".npy"):
            _read_array(archive.open(name), contents, name.removesuffix(".npy"))
        elif name.endswith("/data.pkl") and name.count("/") == 1:
            folder = name.removesuffix(".pkl")
            digest = cache(lambda key, folder=folder: digest_of(archive.open(f"{folder}/{key}").read))
            _Walk(contents, digest).visit(_Unpickler(archive.open(name)).load())


def _read_array(file: IO[bytes], contents: Contents, key: str = "array") -> None:
    size = int.from_bytes(file.read(2 if file.read(8)[6] == 1 else 4), "little")
    header = ast.literal_eval(file.read(min(size, _BLOCK_BYTES)).decode())
    if kind := re.fullmatch(r".([fcuib])([0-9]+)", str(header["descr"])):
        digest = digest_of(file.read, int(kind[2]) * math.prod(header["shape"]))
        contents.add(key, kind[1] in "fc", header["shape"], digest)


def _read_safetensors(file: IO[bytes], contents: Contents) -> None:
    size = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(min(size, _LARGEST_HEADER)))
    header.pop("__metadata__", None)
    for key, entry in header.items():
        start, end = entry["data_offsets"]
        file.seek(8 + size + start)
        contents.add(key, "F" in entry["dtype"], entry["shape"], digest_of(file.read, end - start))


def read(path: str) -> dict[str, Any]:
    """Return the fields of a `SavedFile`. One with no tensor has a digest of its bytes."""
    contents = Contents({}, {})
    with open(path, "rb") as file:
        start, size = file.read(9), file.seek(0, 2)
        signal.alarm(_MOST_SECONDS + _SECONDS_OF_A_GIGABYTE * (size >> 30))
        file.seek(0)
        if start.startswith(b"PK\3\4") and not path.endswith(".distcp"):
            _read_archive(file, contents)
        elif start.startswith(b"\x93NUMPY"):
            _read_array(file, contents)
        elif path.endswith(".safetensors"):
            _read_safetensors(file, contents)
        elif re.match(rb"\x80[\2-\5]", start) and not path.endswith(".joblib"):
            _Walk(contents, str).visit(_Unpickler(file).load())
        elif path.endswith(".json") and size <= _LARGEST_JSON:
            _Walk(contents, str).visit(json.load(file))
        elif path.endswith(_BARE_WEIGHTS):
            contents.add("", True, [size], digest_of(file.read))
        file.seek(0)
        return contents._asdict() if contents.tensors else {**contents._asdict(), "digest": digest_of(file.read)[:32]}


def _give_up(*_: object) -> None:
    raise TimeoutError("reading it takes too long")


if __name__ == "__main__":
    # The caller's own limit may be lower.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY_BYTES, _MOST_MEMORY_BYTES))
    signal.signal(signal.SIGALRM, _give_up)
    for given in json.load(sys.stdin):
        try:
            answer = read(given)
        # A damaged pickle can raise anything.
        except Exception as error:
            answer = {"problem": (str(error) or type(error).__name__)[:200]}
        print(json.dumps(answer), flush=True)
