"""`repro RECIPE`: make the plan, then print it or run it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from repro import messages
from repro.cli.caller import caller_environ, current_folder
from repro.cli.printing import print_plan
from repro.errors import MissingSetting
from repro.plan import Plan
from repro.recipes import RECIPES, Recipe, load_recipe
from repro.recipes.arguments import split_arguments
from repro.recipes.kit.options import duration, integer, one_of, options_of, parse_value
from repro.recipes.planning import make_plan

if TYPE_CHECKING:
    from repro.probe.options import Options
    from repro.run.observer import RunOptions
    from repro.run.protection.guard import Guard

    # Adds to a run's options, given its environment.
    Change = Callable[[RunOptions, Mapping[str, str]], RunOptions]

_TEST_OPTIONS = ("--dry-run", "--format", "--shell", "--smoke")


def run_recipe(
    name: str,
    argv: Sequence[str],
    entry_point: str | None = None,
    workdir: str = "",
    probe: Options | None = None,
    change: Change | None = None,
) -> int:
    """`entry_point` is the shell script that was called, if any. A recipe file is found from `workdir`."""
    cwd, environ = current_folder(), caller_environ()

    def call(guard: Guard | None = None) -> _Call:
        folder, variables = (guard.workdir, guard.environ) if guard else (cwd, environ)
        return _Call(load_recipe(name, folder / workdir), argv, entry_point, folder, variables, probe, change)

    flags = (word.partition("=")[0].lower().replace("_", "-") for word in takewhile("--".__ne__, argv))
    if name in RECIPES or not any(flag in _TEST_OPTIONS for flag in flags):
        return call().perform()
    from repro.workflows.protected_run import without_writes

    # The file's own code may write as it is loaded, and only then is it known what the words mean.
    def dry_run(guard: Guard) -> int | Literal["smoke", "real"]:
        loaded = call(guard)
        if loaded.arguments.is_on("in-place"):
            return "real"
        if loaded.output_format or loaded.arguments.is_on("help"):
            return loaded.perform(guard)
        return "smoke" if loaded.arguments.is_on("smoke") else "real"

    outcome = without_writes(dry_run, cwd, environ)
    if outcome == "real":
        return call().perform()
    if outcome != "smoke":
        return outcome
    from repro.record.store import Store
    from repro.workflows.smoke_run import run_own_smoke

    return run_own_smoke(lambda guard, options: call(guard).perform(guard, options), Store(cwd, environ), environ)


class _Call:
    def __init__(
        self,
        recipe: Recipe,
        argv: Sequence[str],
        entry_point: str | None,
        cwd: Path,
        environ: Mapping[str, str],
        probe: Options | None,
        change: Change | None,
    ) -> None:
        self._recipe, self._argv, self._entry_point = recipe, argv, entry_point
        self._cwd, self._environ, self._probe, self._change = cwd, environ, probe, change
        self.arguments = split_arguments(argv, options_of(recipe.options), bool(entry_point), recipe.takes_arguments)

    @property
    def output_format(self) -> str | None:
        """None for a real run."""
        harness = self.arguments.harness
        implied = "shell" if "shell" in harness else "text" if self.arguments.is_on("dry-run") else None
        text = harness.get("format", implied)
        return None if text is None else parse_value("--format", text, one_of("text", "json", "shell"))

    def perform(self, guard: Guard | None = None, protected: RunOptions | None = None) -> int:
        """Under protection there is a `guard`, and for a run also the options that go with it."""
        arguments, entry_point = self.arguments, self._entry_point
        if arguments.is_on("help"):
            messages.say(self._usage())
            return 0
        output_format = self.output_format
        grace, stall_timeout = (self._seconds(option) for option in ("grace", "stall-timeout"))
        try:
            plan = make_plan(self._recipe, arguments, self._environ, self._cwd, entry_point, will_run=not output_format)
        except MissingSetting as error:
            # The original prints this on standard output, which a JSON or shell reader must not get.
            stream = sys.stdout if entry_point and output_format in (None, "text") else sys.stderr
            label = "\033[1m\033[31m[ERROR]\033[0m" if stream.isatty() else "[ERROR]"
            messages.write(stream, f"\n{label} {error}\n\n{self._usage()}\n")
            return error.status
        if output_format:
            self._print(plan, output_format, guard)
            return 0
        return self._run(plan, grace, stall_timeout, protected)

    def _print(self, plan: Plan, output_format: str, guard: Guard | None) -> None:
        if output_format == "json":
            from repro.launch.configs.snapshot import with_configs

            plan = with_configs(plan, self._environ)
        plan = guard.real_plan(plan) if guard else plan
        for warning in (*plan.warnings, *plan.blockers):
            messages.warn(warning)
        environ = guard.caller_environ if guard else self._environ
        print_plan(plan, output_format, self.arguments.harness.get("shell"), environ)

    def _run(self, plan: Plan, grace: float | None, stall_timeout: float | None, protected: RunOptions | None) -> int:
        from repro.cli.run_options import probe_of
        from repro.record.store import Store
        from repro.run.executor import start_plan
        from repro.run.observer import RunOptions
        from repro.run.watchdog import with_watchdog

        arguments, recipe, environ = self.arguments, self._recipe, self._environ
        check = not arguments.is_on("no-check")
        for warning in (*plan.warnings, *(() if check else plan.blockers)):
            messages.warn(warning)
        options = replace(
            protected or RunOptions(store=Store(self._cwd, environ)),
            grace=grace,
            check=check,
            stall_timeout=stall_timeout,
            deterministic=arguments.is_on("deterministic"),
            command=[*["run"] * bool(recipe.takes_arguments), recipe.name, *self._argv],
            # An entry point gives its launcher exactly the original's variables.
            probe=self._probe or probe_of(None, "off" if self._entry_point else "light"),
            stops_on_nan=arguments.is_on("stop-on-nan"),
            gives_the_run_id=not self._entry_point,
        )
        if restarts := parse_value("--max-restarts", arguments.harness.get("max-restarts", "0"), integer(0)):
            from repro.workflows.restarts import with_restarts

            options = with_restarts(options, restarts, None, environ)
        options = self._change(options, environ) if self._change else options
        if options.probe.steps:
            from repro.workflows.step_limit import limited

            options = limited(options, options.probe.steps, environ)
        if protected:
            return start_plan(plan, environ, options)[0]
        if arguments.is_on("smoke") and not arguments.is_on("in-place"):
            from repro.workflows.smoke_run import run_smoke

            return run_smoke(plan, environ, options)
        return with_watchdog(lambda: start_plan(plan, environ, options)[0])

    def _seconds(self, option: str) -> float | None:
        text = self.arguments.harness.get(option)
        return None if text is None else parse_value(f"--{option}", text, duration)

    def _usage(self) -> str:
        from repro.cli.usage import usage

        recipe = self._recipe
        return usage(recipe, self._entry_point or f"repro {'run ' * bool(recipe.takes_arguments)}{recipe.name}")
