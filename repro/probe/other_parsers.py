"""For `repro check --parse`: the answers of click, Typer, absl, Fire, tyro and jsonargparse."""

from __future__ import annotations

import inspect
from typing import Any, Callable

from .imports import wrap

Function = Callable[..., Any]


class OtherParsers:
    def __init__(self, outermost: Function, answer: Function, note: Function) -> None:
        """`outermost` calls a parser, and answers if that exits. An `answer` ends the process."""
        self._outermost, self._answer, self._note = outermost, answer, note

    def install(self, after_import: Function) -> None:
        for package in ("click", "typer._click"):
            after_import(f"{package}.core", lambda core: wrap(core.Command, "make_context", self._of_click))
        after_import("absl.app", lambda app: wrap(app, "_run_init", self._accepting))
        after_import("tyro._cli", lambda cli: wrap(cli, "_cli_impl", self._accepting))
        after_import("jsonargparse._core", lambda core: wrap(core.ArgumentParser, "parse_args", self._accepting))
        after_import("fire.core", lambda core: wrap(core, "_MakeParseFn", self._of_fire))

    def _accepting(self, parse: Function, /, *args: Any, **kwargs: Any) -> None:
        self._outermost(parse, args, kwargs)
        self._answer("accepted")

    def _of_click(self, make_context: Function, command: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            context = make_context(command, *args, **kwargs)
        except Exception as error:
            if hasattr(error, "format_message"):
                self._answer("rejected", error.format_message())
            raise
        # A group goes on to its command, and Ray's and Lightning's to the trainer.
        package = getattr(command.callback, "__module__", "").partition(".")[0]
        if not hasattr(command, "commands") and package not in ("ray", "lightning", "lightning_fabric"):
            self._note(context.params)
            self._answer("accepted", ignored=context.args)
        return context

    def _of_fire(self, make_parser: Function, function: Any, /, *args: Any, **kwargs: Any) -> Function:
        """Fire calls the trainer first, and complains of an unknown flag only when that has ended."""
        parse = make_parser(function, *args, **kwargs)

        def parsing(words: Any) -> Any:
            try:
                result = parse(words)
            except Exception as error:
                self._answer("rejected", " ".join(map(str, error.args)))
                raise
            self._answer("accepted", ignored=result[2])

        return parse if inspect.isclass(function) else parsing
