"""`repro RECIPE`: make the plan, then print it or run it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from repro import messages
from repro.cli.caller import caller_environ, current_folder
from repro.cli.printing import print_plan
from repro.errors import MissingSetting, ReproError
from repro.plan import Plan
from repro.recipes import RECIPES, load_recipe
from repro.recipes.common_options import NONE_GIVEN, CommonOptions
from repro.recipes.planning import arguments_of, make_plan

if TYPE_CHECKING:
    from repro.probe.options import Options
    from repro.protection.guard import Guard
    from repro.targets.called_recipe import Caller
    from repro.trace.setup import Resize

_TEST_OPTIONS = ("--dry-run", "--format", "--shell", "--smoke")


class RunExtras(NamedTuple):
    """What only `repro run` asks of a recipe."""

    # What followed `repro`, for the record.
    command: Sequence[str] = ()
    probe: Options | None = None
    resize: Resize | None = None
    labels: Mapping[str, object] = {}
    resume_args: Sequence[str] | None = None
    # Whether it has an option that only a run of its own can follow.
    needs_own_run: bool = False
    # The smoke run of a recipe file, which is that of any target.
    smoke: Callable[[CommonOptions], int] | None = None


_NO_EXTRAS = RunExtras()


def run_recipe(
    name: str,
    argv: Sequence[str],
    entry_point: str | None = None,
    given: CommonOptions = NONE_GIVEN,
    extras: RunExtras = _NO_EXTRAS,
) -> int:
    """`entry_point` is the shell script that was called, if any. `given` are the options before the name."""
    cwd, environ = current_folder(), caller_environ()
    caller = None if name in RECIPES else _caller(environ)

    def call(guard: Guard | None = None) -> _Call:
        folder, variables = (guard.workdir, guard.environ) if guard else (cwd, environ)
        return _Call(name, argv, entry_point, given, extras, folder, variables)

    flags = (word.partition("=")[0].lower().replace("_", "-") for word in takewhile("--".__ne__, argv))
    may_be_a_test = given.smoke or given.output_format or any(flag in _TEST_OPTIONS for flag in flags)
    # A trace or a test run that has called us is protection enough.
    if name in RECIPES or not may_be_a_test or (caller and caller.is_a_test):
        return call().perform(caller=caller)
    from repro.isolated.protected_run import without_writes

    # The file's own code may write as it is loaded, and only then is it known what the words mean.
    def dry_run(guard: Guard) -> int | CommonOptions:
        loaded = call(guard)
        return loaded.perform(guard) if loaded.common.starts_nothing and not loaded.common.in_place else loaded.common

    outcome = without_writes(dry_run, cwd, environ)
    if isinstance(outcome, int):
        return outcome
    if outcome.smoke and extras.smoke and not outcome.starts_nothing:
        return extras.smoke(outcome)
    return call().perform(caller=caller)


def _caller(environ: Mapping[str, str]) -> Caller | None:
    if "_REPRO_AT" not in environ:
        return None
    from repro.targets.called_recipe import caller_of

    return caller_of(environ)


class _Call:
    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        entry_point: str | None,
        given: CommonOptions,
        extras: RunExtras,
        cwd: Path,
        environ: Mapping[str, str],
    ) -> None:
        self._recipe = load_recipe(name, cwd / (given.workdir or ""))
        self._argv, self._entry_point, self._extras, self._cwd, self._environ = argv, entry_point, extras, cwd, environ
        self._arguments = arguments_of(self._recipe, argv, given, lenient=bool(entry_point))
        self.common = self._arguments.common

    def perform(self, guard: Guard | None = None, caller: Caller | None = None) -> int:
        """Under protection there is a `guard`, and inside a traced or supervised script a `caller`."""
        entry_point, output_format = self._entry_point, self.common.output_format
        if self.common.help:
            messages.say(self._usage())
            return 0
        fixed_time = caller.fixed_time if caller else None
        try:
            plan = make_plan(
                self._recipe, self._arguments, self._environ, self._cwd, entry_point, fixed_time, not output_format
            )
        except MissingSetting as error:
            # The original prints this on standard output, which a JSON or shell reader must not get.
            stream = sys.stdout if entry_point and output_format in (None, "text") else sys.stderr
            label = "\033[1m\033[31m[ERROR]\033[0m" if stream.isatty() else "[ERROR]"
            messages.write(stream, f"\n{label} {error}\n\n{self._usage()}\n")
            return error.status
        if output_format:
            self._print(plan, output_format, guard)
            return 0
        if caller:
            from repro.targets.called_recipe import fits_in_bash, hand_over

            if caller.is_a_trace or (fits_in_bash(plan) and (caller.is_a_test or not self._needs_own_run())):
                hand_over(plan, self._environ, caller, self._extras.resize)
                return 0
        return self._run(plan)

    def _needs_own_run(self) -> bool:
        common = self.common
        planning = CommonOptions(device=common.device, workdir=common.workdir, env=common.env, config=common.config)
        return self._extras.needs_own_run or common != planning

    def _print(self, plan: Plan, output_format: str, guard: Guard | None) -> None:
        if self._extras.resize:
            from repro.targets.target import resized_plan

            plan = resized_plan(plan, self._extras.resize, self._cwd, self._environ)
        if output_format == "json":
            from repro.launch.configs.snapshot import with_configs

            plan = with_configs(plan, self._environ)
        plan = guard.real_plan(plan) if guard else plan
        for warning in (*plan.warnings, *plan.blockers):
            messages.warn(warning)
        print_plan(plan, output_format, self.common.shell, guard.caller_environ if guard else self._environ)

    def _run(self, plan: Plan) -> int:
        from repro.cli.run_options import probe_of
        from repro.record.store import Store
        from repro.run.executor import start_plan
        from repro.run.observer import RunOptions
        from repro.trace.watchdog import with_watchdog

        common, extras, environ = self.common, self._extras, self._environ
        for warning in (*plan.warnings, *(plan.blockers if common.no_check else ())):
            messages.warn(warning)
        options = RunOptions(
            store=Store(self._cwd, environ),
            grace=common.grace,
            check=not common.no_check,
            stall_timeout=common.stall_timeout,
            deterministic=common.deterministic,
            command=extras.command or [self._recipe.name, *self._argv],
            details=extras.labels,
            # An entry point gives its launcher exactly the original's variables.
            probe=extras.probe or probe_of(None, "off" if self._entry_point else "light"),
            stops_on_nan=common.stop_on_nan,
            gives_the_run_id=not self._entry_point,
        )
        if extras.resize:
            from repro.targets.target import resized

            options = resized(options, extras.resize, environ, plan)
        if common.max_restarts:
            from repro.run.restart.restarts import with_restarts

            options = with_restarts(options, common.max_restarts, extras.resume_args, environ)
        if options.probe.steps:
            from repro.run.step_limit import limited

            options = limited(options, options.probe.steps, environ)
        if common.smoke and self._recipe.name not in RECIPES:
            raise ReproError(f"a recipe file's smoke run starts as `repro run --smoke {self._recipe.name}`", 2)
        if common.smoke and not common.in_place:
            from repro.isolated.recipe_smoke import run_smoke

            return run_smoke(plan, environ, options)
        return with_watchdog(lambda: start_plan(plan, environ, options)[0])

    def _usage(self) -> str:
        from repro.cli.usage import usage

        name = self._recipe.name
        return usage(self._recipe, self._entry_point or (f"repro {name}" if name in RECIPES else f"repro run {name}"))
