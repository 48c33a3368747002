"""Keyed digests of the values that a record withholds, so that a change shows and the value does not."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from repro.masking.secrets import is_harmless, known_spans, mask_argv
from repro.plan import Command, EnvChange, Launch, Plan, Step
from repro.plan.masking import MaskedText, reference
from repro.record.noise import is_noise_variable

_KEY_DIGITS = 64


class Withheld(NamedTuple):
    # As the kind of a change: flag, config or environment.
    kind: str
    name: str
    # Counted from 1; None for a variable that the run started with.
    launch: int | None


class Digests(NamedTuple):
    # Those of two records can be compared only if this agrees.
    key_id: str | None
    values: Mapping[Withheld, str]

    def as_document(self) -> dict[str, Any]:
        return {"key": self.key_id, "values": [{**one._asdict(), "digest": self.values[one]} for one in self.values]}

    def of_launch(self, number: int) -> Digests:
        """As if it had been the only one."""
        own = {one: digest for one, digest in self.values.items() if one.launch in (None, number)}
        return Digests(self.key_id, {one._replace(launch=one.launch and 1): digest for one, digest in own.items()})

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Digests:
        entries = document.get("values", ())
        return cls(
            document.get("key"), {Withheld(one["kind"], one["name"], one["launch"]): one["digest"] for one in entries}
        )


class Key:
    """Each user has one in a store. It is in no record and no export, so a digest there cannot be guessed at."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @property
    def id(self) -> str:
        return self.digest("")[:8]

    @classmethod
    def read(cls, folder: Path) -> Key | None:
        with suppress(OSError):
            if len(secret := (folder / str(os.geteuid())).read_bytes()) == _KEY_DIGITS:
                return cls(secret)
        return None

    @classmethod
    def made(cls, folder: Path) -> Key | None:
        if key := cls.read(folder):
            return key
        draft = folder / f".{os.urandom(8).hex()}"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(os.urandom(_KEY_DIGITS // 2).hex().encode())
        # Of nodes that start together, the first one's key stays.
        with suppress(OSError):
            os.link(draft, folder / str(os.geteuid()))
        # A power cut may have left an empty one.
        if not cls.read(folder):
            draft.replace(folder / str(os.geteuid()))
        draft.unlink(missing_ok=True)
        return cls.read(folder)

    def digest(self, value: str) -> str:
        import hmac

        return hmac.new(self._secret, value.encode(errors="backslashreplace"), "sha256").hexdigest()[:16]


def digests_of(plan: Plan, environ: Mapping[str, str], key: Key | None) -> Digests:
    """`plan` holds the real values."""
    values: dict[Withheld, str] = {}
    for name, value in _withheld(plan, environ):
        values[name] = f"{values[name]}\0{value}" if name in values else value
    return Digests(key.id if key else None, {name: key.digest(value) if key else "" for name, value in values.items()})


def _withheld(plan: Plan, environ: Mapping[str, str]) -> Iterator[tuple[Withheld, str]]:
    def of_variables(variables: Mapping[str, str], number: int | None) -> Iterator[tuple[Withheld, str]]:
        for name, value in variables.items():
            if not is_noise_variable(name) and not _is_kept(name, value, plan.secrets):
                yield Withheld("environment", name, number), value

    yield from of_variables(environ, None)
    for number, launch in enumerate(plan.launches, 1):
        yield from of_variables({one.name: one.value for one in launch.env if one.op != "unset"}, number)
        shown = mask_argv(launch.argv, plan.secrets)
        for index, word in enumerate(launch.argv):
            if word != shown[index]:
                yield Withheld("flag", _flag_of(shown, index), number), word
        for config in launch.configs or ():
            for name, text in [("text", config.text)] if config.values is None else config.values:
                withheld = Withheld("config", f"{os.path.basename(config.path)}: {name}", number)
                if isinstance(text, MaskedText):
                    yield withheld, text.original
                elif any(known_spans(text, plan.secrets)):
                    yield withheld, text


def _flag_of(shown: list[str], index: int) -> str:
    name, equals, _ = shown[index].partition("=")
    if equals and "://" not in name:
        return name
    return shown[index - 1].partition("=")[0] if index and shown[index - 1].startswith("-") else "arguments"


def _is_kept(name: str, value: str, secrets: tuple[str, ...]) -> bool:
    return is_harmless(name, value) and not any(secret in value for secret in secrets if len(secret) > 7)


def stored_environment(environ: Mapping[str, str], secrets: tuple[str, ...] = ()) -> dict[str, str]:
    return {
        name: value if _is_kept(name, value, secrets) else reference(name) for name, value in sorted(environ.items())
    }


def with_stored_variables(plan: Plan) -> Plan:
    """A variable that is not plainly harmless becomes a reference to itself."""

    def stored(change: EnvChange) -> EnvChange:
        is_kept = change.op == "unset" or _is_kept(change.name, change.value, plan.secrets)
        return change if is_kept else replace(change, value=reference(change.name))

    def of_step(step: Step) -> Step:
        return replace(step, env=tuple(map(stored, step.env))) if isinstance(step, Launch | Command) else step

    return replace(plan, steps=tuple(map(of_step, plan.steps)))
