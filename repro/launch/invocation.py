"""A command line with its configs: the launcher's settings, the trainer's, and the trainer's family."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from string import Template
from typing import NamedTuple

from repro.launch.command import CommandLine, Starter
from repro.launch.configs import hydra
from repro.launch.configs.files import Files
from repro.launch.configs.named import NamedConfigs
from repro.launch.launchers import PYTHON, Kind, Launcher
from repro.launch.roles import words_of
from repro.launch.settings import Config, Setting, Settings, settings_of_arguments, settings_of_config
from repro.launch.source import Source, module_files
from repro.launch.trainers import family_of
from repro.launch.trainers.family import Family

_TRAINS = {"main", "sft", "fit", "dpo", "grpo", "ppo", "rlhf", "trainer", "training", "pretraining", "finetuning"}
_PREPARES = {
    *("download", "fetch", "prep", "prepare", "preprocess", "preprocessing", "process", "convert", "converter"),
    *("export", "build", "make", "gen", "generate", "create", "merge", "merger", "split"),
}


class _OfTheTrainer(NamedTuple):
    settings: Settings
    configs: list[Config]
    composition: hydra.Composition | None


class Invocation:
    """A config is read when a setting is first asked for."""

    def __init__(
        self, argv: Sequence[str], environ: Mapping[str, str], traced: Mapping[str, bytes] | None = None
    ) -> None:
        """`PWD` is its directory. `traced` are files as a trace's sandbox had them."""
        self.command = command = CommandLine(argv, environ)
        self.trainer, self.is_module = command.trainer, command.is_module
        self.cwd = os.path.normpath(os.path.join(environ.get("PWD", ""), command.body.folder if command.body else ""))
        self.environ = {**environ, **command.handed_on}
        self.files = Files(traced)
        # The last program that starts ranks, and the first before it that may start those elsewhere.
        self.starter = next((one for one in reversed(command.starters) if self._starts_ranks(one)), None)
        self.launcher: Launcher = self.starter.launcher if self.starter else PYTHON
        before = [one for one in command.starters if one is not self.starter]
        self.carrier = next((one for one in before if one.launcher.kind in (Kind.SCHEDULER, Kind.RANKS)), None)

    def _starts_ranks(self, starter: Starter) -> bool:
        launcher = starter.launcher
        subcommand = "".join(self.command.words[starter.options_at : starter.options_at + 1])
        is_distributed = not launcher.distributed_commands or subcommand in launcher.distributed_commands
        return launcher.kind is Kind.RANKS and is_distributed

    @property
    def program(self) -> str:
        """The first that is neither a carrier nor a wrapper, which must be on PATH where the trainer runs."""
        kinds = (Kind.RANKS, Kind.PYTHON, Kind.ENVIRONMENT)
        own = (one.words[0] for one in self.command.starters if one.launcher.kind in kinds and one is not self.carrier)
        return next(own, self.trainer or self.command.words[0])

    def resolve(self, path: str) -> str:
        """As the trainer sees it. Most trainers expand `~` themselves."""
        home = self.environ.get("HOME", "~")
        return os.path.join(self.cwd, home + path[1:] if path.startswith("~/") else path)

    @property
    def runs_elsewhere(self) -> bool:
        return any(starter.launcher.runs_elsewhere for starter in self.command.starters)

    @property
    def sees_our_files(self) -> bool:
        """False where it starts in another folder, in a container or on another cluster."""
        starters, body = self.command.starters, self.command.body
        moves = self.runs_elsewhere or any(one.option(*one.launcher.chdir) for one in starters)
        return not (moves or self.command.has_unknown_starter or (body and "$" in body.folder))

    @cached_property
    def source(self) -> Source:
        if not self.trainer or not self.is_module:
            return Source(self.trainer and self.resolve(self.trainer))
        return Source(next(filter(os.path.isfile, module_files(self.trainer, self.cwd, self.environ)), None))

    @property
    def options(self) -> Settings:
        """The launcher's: its variables, then its config, then its flags."""
        return self._of_the_launcher[0]

    @property
    def settings(self) -> Settings:
        """The trainer's: its configs, then its arguments."""
        return self._of_the_trainer.settings

    @property
    def configs(self) -> list[Config]:
        return list({one.path: one for one in (*self._of_the_launcher[1], *self._of_the_trainer.configs)}.values())

    @property
    def composition(self) -> hydra.Composition | None:
        """For a trainer whose Hydra folder was found."""
        return self._of_the_trainer.composition

    def options_of(self, starter: Starter | None) -> Settings:
        """Without a config."""
        return Settings([*self._variables(starter.launcher if starter else PYTHON), *self._flags(starter)])

    def _flags(self, starter: Starter | None) -> list[Setting]:
        return [Setting(one.name, one.values, "flag", one) for one in starter.options] if starter else []

    def _variables(self, launcher: Launcher) -> list[Setting]:
        return [Setting(name, (value,), "variable") for name in launcher.variables if (value := self.environ.get(name))]

    @cached_property
    def _of_the_launcher(self) -> tuple[Settings, list[Config]]:
        named, flags = NamedConfigs(self.files, self.resolve), self._flags(self.starter)
        setting = Settings(flags).find(*self.launcher.config)
        path = os.path.normpath(self.resolve(setting.value)) if setting else self._default_config()
        config = named.add(path, "launcher", setting) if path else None
        of_config = list(settings_of_config(config)) if config else []
        options = Settings([*self._variables(self.launcher), *of_config, *flags])
        named.follow(options.effective() if self.launcher.config else (), is_trainers=False)
        return options, list(named.found.values())

    def _default_config(self) -> str | None:
        """At the first place whose variable is set."""
        places = (Template(place).safe_substitute(self.environ) for place in self.launcher.default_config)
        return next((place for place in places if not place.startswith("$")), None)

    @cached_property
    def _of_the_trainer(self) -> _OfTheTrainer:
        typed = list(settings_of_arguments(self.command.arguments))
        composition = hydra.compose(self.source, Settings(typed), self.cwd, self.files)
        named = NamedConfigs(self.files, self.resolve)
        own = named.follow((one for one in typed if not self.is_for_hydra(one)), is_trainers=True)
        composed = composition.settings if composition else []
        settings = Settings([*composed, *(one for c in own for one in settings_of_config(c)), *typed], self.environ)
        named.follow((one for one in settings.effective() if one.is_from_hydra), is_trainers=False)
        return _OfTheTrainer(
            settings, [*(composition.configs if composition else ()), *named.found.values()], composition
        )

    def is_for_hydra(self, setting: Setting) -> bool:
        if setting.origin != "flag" or setting.name not in hydra.FLAGS:
            return False
        return bool(self.source.hydra_main) or any(argument.kind == "key" for argument in self.command.arguments)

    @property
    def family(self) -> Family:
        return self._family[0]

    @property
    def is_recognised(self) -> bool:
        """Whether its name or its imports tell the trainer's family. Else only its settings look like that."""
        return self._family[1]

    @cached_property
    def _family(self) -> tuple[Family, bool]:
        return family_of(self.command.name, self.source, self.settings)

    @property
    def looks_like_training(self) -> bool:
        """Scripts also start Python to fetch and to convert."""
        words = self._words_of_name
        is_named_so = any(word in _TRAINS or word.endswith(("train", "tune")) for word in words)
        return self.launcher is not PYTHON or is_named_so

    @property
    def prepares(self) -> bool:
        """Whether its name says that it makes a trainer's inputs."""
        return not self.looks_like_training and bool(_PREPARES.intersection(self._words_of_name))

    @property
    def _words_of_name(self) -> list[str]:
        return [word.rstrip("0123456789") for word in words_of(os.path.basename(self.command.name))]
