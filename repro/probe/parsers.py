"""The settings that the trainer's own parser arrives at, and whether it accepts the arguments."""

from __future__ import annotations

import enum
import os
import re
import sys
import time
from contextlib import suppress
from typing import Any, Callable, Iterator, Mapping

from .imports import wrap, wrap_in_subclasses
from .options import accumulation_in
from .state import Probe, is_library, rank_by_variables

_MOST_SETTINGS, _LONGEST_VALUE, _DEEPEST, _MOST_PARSES = 5000, 1000, 20, 20
# Their own parsers are not the trainer's.
_LAUNCHERS = (
    *("torch.distributed.", "accelerate.commands.", "deepspeed.launcher.", "paddle.distributed.launch"),
    *("horovod.runner", "ray.", "conda.", "lightning.fabric.cli", "swift.cli.main", "trl.cli"),
)
_PARSING = r"parse_(known_|intermixed_)?args\w*\(|hydra\.main|OmegaConf\.from_cli|fire\.Fire|app\.run\("
_PLAIN = r"|None|True|False|[-+.e0-9]{1,5}"
_OF_TRANSFORMERS = ("parse_args_into_dataclasses", "parse_dict", "parse_json_file", "parse_yaml_file")
Function = Callable[..., Any]


class Parsers:
    def __init__(self, probe: Probe) -> None:
        self._probe, self._stream = probe, probe.new_stream("parser", is_private=not probe.options.is_spread)
        self._depth = self._parses = 0
        self._message = ""
        self._has_left_some = False

    def install(self) -> None:
        after_import = self._probe.after_import
        after_import("argparse", self._argparse)
        after_import("hydra.core.utils", lambda module: wrap(module, "run_job", self._hydras_job))
        after_import("hydra._internal.hydra", lambda module: wrap(module.Hydra, "compose_config", self._composing))
        if self._probe.options.parses_only:
            from .other_parsers import OtherParsers

            OtherParsers(self._outermost, self._answer, self._note).install(after_import)

    def _argparse(self, argparse: Any) -> None:
        wrap(argparse.ArgumentParser, "error", self._error)
        for name in ("parse_args", "parse_intermixed_args", "parse_known_args"):
            wrap(argparse.ArgumentParser, name, self._parsing)
        # TRL and PaddleNLP have copies of transformers' parser, so it is known by its methods.
        for name in _OF_TRANSFORMERS:
            wrap_in_subclasses(argparse.ArgumentParser, name, self._into_dataclasses)

    def _error(self, error: Function, parser: Any, message: str) -> Any:
        self._message = message
        return error(parser, message)

    def _outermost(self, parse: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._depth += 1
        try:
            return parse(*args, **kwargs)
        except SystemExit as end:
            if end.code and self._depth == 1:
                self._answer("rejected", self._message)
            raise
        except ValueError as error:
            # Any other error of a dataclass may depend on the hardware.
            if self._depth == 1 and re.search(r"not used by the \w+Parser", str(error)):
                self._answer("rejected", str(error))
            raise
        finally:
            self._depth -= 1

    def _parsing(self, parse: Function, /, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(2)
        module = getattr(caller.f_globals.get("__spec__"), "name", "")
        if self._depth or module.startswith(_LAUNCHERS):
            return parse(*args, **kwargs)
        result = self._outermost(parse, args, kwargs)
        if not module.startswith("hydra."):
            given = args[1] if args[1:] else kwargs.get("args")
            self._probe.safely(self._after_argparse, result, given, caller.f_code.co_filename)
        return result

    def _after_argparse(self, result: Any, given: Any, path: str) -> None:
        is_lenient = isinstance(result, tuple)
        # `parse_args([])` only fetches the defaults, and a library may look for options of its own.
        if (given == [] and sys.argv[1:] and not self._has_left_some) or (is_lenient and is_library(path)):
            return
        self._note(vars(result[0] if is_lenient else result))
        self._has_left_some |= is_lenient
        if not is_lenient:
            self._answer("accepted")
        elif self._probe.options.parses_only and not _has_another_parser(path):
            self._answer("accepted", ignored=result[1])

    def _into_dataclasses(self, parse: Function, parser: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(parser, "dataclass_types"):
            return parse(parser, *args, **kwargs)
        result = self._outermost(parse, (parser, *args), kwargs)
        if not self._depth:
            self._probe.safely(self._after_dataclasses, result)
        return result

    def _after_dataclasses(self, result: Any) -> None:
        import dataclasses

        results = result if isinstance(result, (tuple, list)) else [result]
        groups = [one for one in results if dataclasses.is_dataclass(one)]
        self._note({field.name: getattr(one, field.name, None) for one in groups for field in dataclasses.fields(one)})
        self._answer("accepted", ignored=results[-1] if results and isinstance(results[-1], list) else [])

    def _composing(self, compose: Function, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return compose(*args, **kwargs)
        except Exception as error:
            self._answer("rejected", str(error))
            raise

    def _hydras_job(self, run_job: Function, /, *args: Any, **kwargs: Any) -> Any:
        is_one_of_several = kwargs.get("job_dir_key") == "hydra.sweep.dir"
        overrides = self._probe.safely(self._begin_job, kwargs.get("config")) if is_one_of_several else None
        self._probe.safely(self._note_hydras, kwargs.get("config"))
        self._answer("accepted")
        result = run_job(*args, **kwargs)
        if overrides is not None:
            has_failed = getattr(getattr(result, "status", None), "name", "") == "FAILED"
            self._write(
                {"event": "job", "overrides": overrides, "facts": {"ended": time.time(), "has_failed": has_failed}}
            )
            self._probe.job = None
        return result

    def _begin_job(self, config: Any) -> list[str]:
        self._probe.job, self._parses = int(config.hydra.job.num), 0
        for action in self._probe.on_job:
            action()
        overrides = [] if self._probe.options.is_spread else list(map(str, config.hydra.overrides.task))
        self._write({"event": "job", "overrides": overrides, "facts": {"started": time.time()}})
        return overrides

    def _note_hydras(self, config: Any) -> None:
        # To resolve a value may run the trainer's code.
        values = sys.modules["omegaconf"].OmegaConf.to_container(config, resolve=False) if config is not None else {}
        self._note({name: value for name, value in values.items() if name != "hydra"})

    def _note(self, values: Mapping[str, Any]) -> None:
        self._parses += 1
        if self._parses <= _MOST_PARSES:
            settings = dict(pair for _, pair in zip(range(_MOST_SETTINGS), _flattened(values, "", 0)))
            self._probe.accumulation = max(self._probe.accumulation, accumulation_in(settings.items()))
            if self._probe.options.is_spread:
                # These go to a disk, so no text that may be a secret is among them.
                settings = {name: value if re.fullmatch(_PLAIN, value) else "***" for name, value in settings.items()}
            self._write({"event": "settings", "values": settings})

    def _answer(self, answer: str, message: str = "", ignored: Any = ()) -> None:
        if not self._probe.options.parses_only:
            return
        self._write({"event": answer, "message": message[:_LONGEST_VALUE], "ignored": list(ignored)})
        # Nothing may train, whatever the trainer catches.
        os._exit(0)

    def _write(self, event: dict[str, Any]) -> None:
        # On another node, the folder is not there.
        with suppress(OSError):
            self._stream.write({**event, "rank": rank_by_variables(), "job": self._probe.job})


def _has_another_parser(path: str) -> bool:
    """After `parse_known_args`, the rest may go to another."""
    count = 0
    for name in {path, getattr(sys.modules["__main__"], "__file__", path)}:
        with suppress(OSError), open(name, "rb") as file:
            count += len(re.findall(_PARSING.encode(), file.read()))
    return count > 1


def _flattened(value: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and depth < _DEEPEST:
        for key, inner in value.items():
            yield from _flattened(inner, f"{name}.{key}" if name else str(key), depth + 1)
    elif (text := _text(value, depth)) is not None:
        yield name, text[:_LONGEST_VALUE]


def _text(value: Any, depth: int) -> str | None:
    """None for an object, whose text may hold its address."""
    if isinstance(value, enum.Enum):
        return _text(value.value, depth + 1)
    if isinstance(value, (list, tuple)) and depth < _DEEPEST:
        return "[" + ", ".join(_text(item, depth + 1) or "..." for item in value[:_LONGEST_VALUE]) + "]"
    return str(value) if value is None or isinstance(value, (str, int, float, os.PathLike)) else None
