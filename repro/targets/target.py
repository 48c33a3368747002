"""A Target is a recipe, a saved plan, a script or a command. It gives its Plan, and checks and runs itself."""

from __future__ import annotations

import copy
import os
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from repro import messages
from repro.compat.programs import find_program
from repro.errors import ReproError
from repro.launch.command import ASSIGNMENT, CommandLine, Starter
from repro.launch.configs.snapshot import with_configs
from repro.launch.launchers import PYTHON, SHELL, Kind, launcher_named
from repro.launch.plans import settled
from repro.launch.sbatch import Directives
from repro.masking.secrets import mask_argv, secret_values
from repro.plan import Chmod, EnvChange, Launch, Plan, Summary
from repro.recipes import RECIPES
from repro.recipes.shim import read_shim
from repro.trace.programs import HANDS_OVER, SYSTEM_FOLDERS
from repro.trace.script_file import is_for_a_shell
from repro.trace.setup import Resize, Setup

if TYPE_CHECKING:
    from repro.check.report import Verdict
    from repro.protection.guard import Guard
    from repro.recipes import Recipe
    from repro.recipes.arguments import Arguments
    from repro.run.observer import LaunchObserver, RunOptions

SMOKE_STEPS = 5
_START_BYTES = 1 << 16


class Target(ABC):
    """Each kind imports what it needs when it is used, since every `repro run` starts here."""

    def __init__(self, setup: Setup, name: str | None = None) -> None:
        self.setup = setup
        self.name = name or setup.script

    @abstractmethod
    def _steps(self, will_run: bool = False) -> Plan: ...

    def plan(self) -> Plan:
        setup = self.setup
        return with_configs(resized_plan(self._steps(), setup.resize, setup.cwd, setup.environ), setup.environ)

    def check(self, static: bool, ignored: frozenset[str]) -> Verdict:
        from repro.check.target import check_plan

        return check_plan(self._steps(), self.setup, static, ignored)

    def run(self, options: RunOptions) -> tuple[int, LaunchObserver]:
        return self._start(self._steps(will_run=True), options)

    def most_steps(self) -> int | None:
        """Return the steps after which its own arguments ask it to stop."""
        return None

    def _start(self, plan: Plan, options: RunOptions) -> tuple[int, LaunchObserver]:
        from repro.run.executor import start_plan

        for warning in plan.warnings:
            messages.warn(warning)
        # A summary would read the log in its usual place, and a change of modes would be made there.
        left_out = (Summary, Chmod) if options.guard else (Summary,) if options.adjust else ()
        steps = tuple(step for step in plan.steps if not isinstance(step, left_out))
        options = resized(options, self.setup.resize, self.setup.environ, plan)
        return start_plan(replace(plan, steps=steps), self.setup.environ, options)

    def under(self, guard: Guard) -> Target:
        """With the folder and the variables of a protected run."""
        moved = copy.copy(self)
        moved.setup = replace(self.setup, cwd=guard.workdir, environ=guard.environ)
        return moved

    def own_folders(self) -> tuple[Path, ...]:
        """Those of the store that it writes to, also under protection."""
        return ()

    def directives(self) -> Directives:
        return Directives("")

    def reads_its_output(self) -> bool:
        """Whether its later steps are planned from what its trainer wrote."""
        return False


def resized(
    options: RunOptions, resize: Resize | None, environ: Mapping[str, str], plan: Plan | None = None
) -> RunOptions:
    """Return the options with `--set` and `--processes`. `plan` is what the target is expected to launch."""
    if not resize:
        return options
    from repro.record.store import Store
    from repro.run.resize.resizing import Resizer

    resizer = Resizer(resize, environ, options.store or Store(Path.cwd(), environ))
    if plan:
        resizer.foresee(plan)
    words = mask_argv(["", *(f"{name}={value}" for name, value in resize.values.items())])[1:]
    return replace(options, resizer=resizer, details={**options.details, "set": words, "processes": resize.processes})


def resized_plan(plan: Plan, resize: Resize | None, cwd: Path, environ: Mapping[str, str]) -> Plan:
    """Return the plan as `--set` and `--processes` would have it run."""
    if not (resize and plan.launches):
        return plan
    from repro.record.store import Store
    from repro.run.resize.resizing import Resizer

    return Resizer(resize, environ, Store(cwd, environ), writes=False).planned(plan)


class RecipeTarget(Target):
    def __init__(self, setup: Setup, smoke: bool = False) -> None:
        """`smoke` says that `--smoke` stood before the recipe's name."""
        super().__init__(setup)
        self._smoke = smoke

    def _steps(self, will_run: bool = False) -> Plan:
        if self.name in RECIPES:
            return self._made(self.setup)
        from repro.isolated.protected_run import without_writes

        setup = self.setup
        return without_writes(
            lambda guard: guard.real_plan(self._made(self.under(guard).setup)), setup.cwd, setup.environ
        )

    def _loaded(self, setup: Setup) -> tuple[Recipe, Arguments]:
        from repro.recipes import load_recipe
        from repro.recipes.common_options import CommonOptions
        from repro.recipes.planning import arguments_of

        recipe = load_recipe(setup.script, setup.cwd)
        # What `--env` sets wins over the recipe's own exports.
        env = tuple(
            EnvChange("set", name, setup.environ[name]) for name in setup.typed_variables if name in setup.environ
        )
        return recipe, arguments_of(recipe, setup.args, CommonOptions(smoke=self._smoke, env=env))

    def _made(self, setup: Setup) -> Plan:
        return self._planned(setup, *self._loaded(setup), will_run=False)

    @staticmethod
    def _planned(setup: Setup, recipe: Recipe, arguments: Arguments, will_run: bool) -> Plan:
        from repro.recipes.planning import make_plan
        from repro.trace.session import STABLE_TIME

        fixed_time = STABLE_TIME if setup.stable else None
        return make_plan(recipe, arguments, setup.environ, setup.cwd, fixed_time=fixed_time, will_run=will_run)

    def run(self, options: RunOptions) -> tuple[int, LaunchObserver]:
        recipe, arguments = self._loaded(self.setup)
        # A test run has its own number of steps.
        if self._is_cut_short(arguments) and not options.is_a_test:
            from repro.run.step_limit import limited

            options = limited(options, SMOKE_STEPS, self.setup.environ)
        return self._start(self._planned(self.setup, recipe, arguments, will_run=True), options)

    def most_steps(self) -> int | None:
        if self.name in RECIPES or not (self._smoke or "--smoke" in self.setup.args):
            return None
        from repro.isolated.protected_run import without_writes

        def is_cut_short(guard: Guard) -> bool:
            return self._is_cut_short(self._loaded(self.under(guard).setup)[1])

        # Only the recipe's code tells whose flag it is.
        return SMOKE_STEPS if without_writes(is_cut_short, self.setup.cwd, self.setup.environ) else None

    def _is_cut_short(self, arguments: Arguments) -> bool:
        """A built-in recipe's smoke trainer ends by itself."""
        return arguments.common.smoke and self.name not in RECIPES

    def as_script(self) -> ScriptTarget:
        """Return a script that calls the recipe, so that its code runs inside a trace's sandbox."""
        from repro.recipes.kit.entry import repro_command

        text = f'{shlex.join(repro_command())} run -- "$0" "$@"'
        return ScriptTarget(replace(self.setup, text=text, bash_options=()))

    def own_folders(self) -> tuple[Path, ...]:
        from repro.isolated.recipe_smoke import smoke_folders

        return smoke_folders(self._steps()) if self.name in RECIPES else ()

    def reads_its_output(self) -> bool:
        return self.name not in RECIPES and settled(plan := self._steps()) != plan


class SavedPlan(Target):
    def _steps(self, will_run: bool = False) -> Plan:
        from repro.plan.json_form import load_plan

        if will_run:
            raise ReproError(f"{self.name} is a saved plan, which cannot be run; name its script or recipe", 2)
        return load_plan(self.setup.cwd / self.name)

    def plan(self) -> Plan:
        """With its configs as they were then."""
        return self._steps()


class ScriptTarget(Target):
    def _steps(self, will_run: bool = False) -> Plan:
        from repro.trace.tracer import trace

        return replace(trace(self.setup), target=self.name)

    def check(self, static: bool, ignored: frozenset[str]) -> Verdict:
        from repro.check.target import check_script

        return check_script(self.setup, static, ignored)._replace(target=self.name)

    def run(self, options: RunOptions) -> tuple[int, LaunchObserver]:
        from repro.run.script import start_script

        plan = None
        # With no trace, a wrong name is refused at the first launch that trains.
        with suppress(ReproError):
            plan = self._steps() if self.setup.resize else None
        return start_script(self.setup, self.name, resized(options, self.setup.resize, self.setup.environ, plan))

    def directives(self) -> Directives:
        return Directives(self.setup.content())


class CommandTarget(Target):
    def _steps(self, will_run: bool = False) -> Plan:
        setup, words = self.setup, [self.setup.script, *self.setup.args]
        secrets = tuple(secret_values(words, setup.environ))
        changes = []
        # As in a script's trace, what `env` sets is a variable of the launch.
        while words[1:] and os.path.basename(words[0]) == "env" and not words[1].startswith("-"):
            words.pop(0)
            while words[1:] and (assignment := ASSIGNMENT.fullmatch(words[0])):
                changes.append(EnvChange("set", assignment[1], assignment[2]))
                words.pop(0)
        launch = Launch(tuple(words), str(setup.cwd), tuple(changes))
        return Plan(self.name, (launch,), secrets=secrets, workdir=str(setup.cwd))

    def run(self, options: RunOptions) -> tuple[int, LaunchObserver]:
        return super().run(replace(options, is_a_plain_command=True))

    def check(self, static: bool, ignored: frozenset[str]) -> Verdict:
        verdict = super().check(static, ignored)
        if self.name in HANDS_OVER:
            return verdict._replace(unjudged=f"{self.name} starts the job elsewhere; name the script that it starts")
        return verdict


def target_of(setup: Setup) -> Target:
    """`setup.script` is the first word."""
    first = setup.script
    if first in RECIPES:
        return RecipeTarget(setup)
    if os.path.exists(path := setup.cwd / first) and not os.path.isdir(path):
        return _of_file(setup)
    if ASSIGNMENT.fullmatch(first) and setup.args:
        return _of_command(_with_words(setup, ["env", first, *setup.args]))
    if launcher_named(first):
        return _of_command(setup)
    if program := find_program(first, setup.environ, setup.cwd):
        if _is_wrapper(program, setup):
            found = replace(setup, script=str(program))
            return _behind_a_shim(found) or ScriptTarget(found, first)
        return _of_command(setup)
    if len(words := _split(first)) > 1:
        return target_of(_with_words(setup, [*words, *setup.args]))
    if os.path.isdir(path):
        raise ReproError(f"{first} is a folder; name a script in it, or a command")
    raise ReproError(f"{first} is neither a file nor a recipe ({', '.join(RECIPES)}), nor a program on PATH")


def _split(text: str) -> list[str]:
    """A whole command may come as one word."""
    try:
        return shlex.split(text)
    except ValueError:
        return [text]


def _with_words(setup: Setup, words: Sequence[str]) -> Setup:
    return replace(setup, script=words[0], args=tuple(words[1:]))


def _of_file(setup: Setup) -> Target:
    name = setup.script
    start = _start_of_program(name, setup)
    is_program = start is not None and not _is_script(start)
    if name.endswith(".py") and not (is_program and not re.search(r"(?m)^def plan\(", start or "")):
        return RecipeTarget(setup)
    if name.lower().endswith(".json"):
        return SavedPlan(setup)
    # pyenv's `python`, and pip's scripts in a long path, are shell scripts.
    is_installed = launcher_named(name) and os.path.basename(os.path.dirname(name)) in ("bin", "shims")
    if is_program or is_installed:
        return _of_command(replace(setup, script=name if "/" in name else f"./{name}"))
    return _behind_a_shim(setup) or ScriptTarget(setup)


def _behind_a_shim(setup: Setup) -> RecipeTarget | None:
    path = setup.cwd / setup.script
    if not (shim := read_shim(_start_of(path) or "")):
        return None
    recipe = os.path.relpath(path.resolve().with_name(shim.recipe), setup.cwd.resolve())
    return RecipeTarget(replace(setup, script=recipe, args=shim.arguments(setup.args)))


def _is_a_recipe_file(name: str, setup: Setup) -> bool:
    """Tell it from a trainer, and from a program that makes its own use of a recipe's `plan`."""
    text = _start_of(setup.cwd / name) if name.endswith(".py") else None
    if not text or "def plan(" not in text:
        return False
    from repro.recipes.kit.entry import calls_after_plan

    calls = calls_after_plan(text)
    return calls is not None and calls <= {"run_recipe"}


def _start_of_program(name: str, setup: Setup) -> str | None:
    """None unless it is an executable file."""
    return _start_of(setup.cwd / name) if os.access(setup.cwd / name, os.X_OK) else None


def _start_of(path: Path) -> str | None:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        return os.fsdecode(file.read(_START_BYTES))


def _is_script(start: str) -> bool:
    return not start.startswith("\x7fELF") and is_for_a_shell(start)


def _is_wrapper(program: Path, setup: Setup) -> bool:
    """A shell script of the user's. pip writes one too, where its Python's path is long."""
    start = _start_of_program(str(program), setup) or ""
    is_own = str(program.parent) not in SYSTEM_FOLDERS and "\n'''exec'" not in start
    return is_own and start.startswith("#!") and _is_script(start)


def _of_command(setup: Setup) -> Target:
    """A shell that it starts on this machine is followed as a script is, so that its launches are seen."""
    words = [setup.script, *setup.args]
    if launcher_named(setup.script) is PYTHON and setup.args and _is_a_recipe_file(setup.args[0], setup):
        return RecipeTarget(_with_words(setup, setup.args))
    command = CommandLine(words, setup.environ)
    first = next((starter for starter in command.starters if not _is_plain_wrapper(starter)), None)
    script = None
    if first and first.launcher is SHELL:
        script = _under_a_shell(setup, words, first)
    elif not first and command.trainer and "/" in command.trainer and command.starters:
        start = _start_of_program(command.trainer, setup)
        if start is not None and _is_script(start):
            script = _wrapped(setup, words[: command.arguments_at - 1], words[command.arguments_at - 1 :])
    if not script:
        return CommandTarget(setup, command.name)
    if not (script.text or script.wrappers) and (recipe := _behind_a_shim(script)):
        return recipe
    return ScriptTarget(script, command.name if script.text else script.script)


def _is_plain_wrapper(starter: Starter) -> bool:
    """`env -i` would drop the variable by which we follow a script, and `env -C` change its folder."""
    is_known = launcher_named(starter.words[0]) is starter.launcher
    return is_known and starter.launcher.kind is Kind.WRAPPER and not starter.option("-i", *starter.launcher.chdir)


def _under_a_shell(setup: Setup, words: Sequence[str], shell: Starter) -> Setup | None:
    start = shell.at + sum(len(option.words) for option in shell.options) + len(shell.words)
    options, rest = [word for option in shell.options for word in option.words], list(words[start:])
    if not rest:
        return None
    if not any(re.fullmatch(r"-[a-zA-Z]*c", option) for option in options):
        return replace(_wrapped(setup, words[: shell.at], rest), bash_options=options)
    others = [re.sub(r"^(-[a-zA-Z]*)c$", r"\1", option) for option in options if option != "-c"]
    return replace(_wrapped(setup, words[: shell.at], rest[1:] or ["bash"]), bash_options=others, text=rest[0])


def _wrapped(setup: Setup, wrappers: Sequence[str], words: Sequence[str]) -> Setup:
    if wrappers and not (program := find_program(wrappers[0], setup.environ, setup.cwd)):
        raise ReproError(f"{wrappers[0]} is not on PATH", 127)
    return replace(_with_words(setup, words), wrappers=(str(program), *wrappers[1:]) if wrappers else ())
