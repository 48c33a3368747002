"""Comparing a recipe's Plan with the script's trace: at the defaults, and with each option changed in turn."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from repro.compat.sourcing import Sourced
from repro.errors import ReproError
from repro.plan import Command, Launch, Plan, Recorded
from repro.plan.environment import apply_changes, changes_between, own_variables
from repro.plan.secrets import mask_text
from repro.port.scope import Setting
from repro.port.translation import Translation
from repro.recipes.arguments import read_options, split_arguments
from repro.recipes.kit.context import Context
from repro.recipes.kit.options import options_of
from repro.recipes.recipe_file import recipe_from
from repro.trace.attempt import Attempt, attempt
from repro.trace.reading import to_plan
from repro.trace.session import STABLE_TIME
from repro.trace.setup import Setup

_RANDOM = 12345
_DEFAULTS = "the defaults"
_REFUSAL_SECONDS = 2
_EXTRA_ARGUMENTS = (("2",), ("4", "proof/b", "proof.key=1"))


class Case(NamedTuple):
    what: str
    # For the script: its text, arguments and further variables. For the recipe: its options.
    source: bytes
    arguments: Sequence[str]
    variables: Mapping[str, str] = {}
    options: Sequence[str] = ()
    flags: Sequence[str] = ()


@dataclass(frozen=True)
class _Contained(Context):
    """The recipe's shell calls and sourced files are the script's own code, so they run in the sandbox too."""

    setup: Setup | None = None

    def _attempt(self, text: str, name: str, args: Sequence[str], environ: Mapping[str, str], cwd: Path) -> Attempt:
        assert self.setup
        cwd = cwd if cwd.is_dir() else self.setup.cwd
        return attempt(
            replace(self.setup, text=_fixed(text), script=name, args=args, environ=environ, cwd=cwd, forgiven=())
        )

    def shell(self, argv: Sequence[str], environ: Mapping[str, str], cwd: Path) -> tuple[int, str]:
        result = self._attempt(argv[2], argv[3], argv[4:], environ, cwd).result
        return 1 if result.status is None else result.status, result.stdout

    def source(self, path: Path, environ: Mapping[str, str]) -> Sourced:
        text = f"torchrun; . {shlex.quote(str(path))}; set +eu; torchrun; export $(compgen -v); torchrun"
        launches = self._attempt(text, "bash", (), environ, self.workdir).of_kind("launch")
        if len(launches) != 3:
            raise ReproError(f"{path} does more than set variables")
        before, exported, every = (own_variables(launch.environ) for launch in launches)
        return Sourced(
            {n: v for n, v in every.items() if not n.startswith("BASH")}, changes_between(before, exported), 0
        )

    def random_number(self) -> int:
        return _RANDOM


def _fixed(text: str) -> str:
    """As text that `bash -c` runs like the file, with one number for every $RANDOM."""
    text = re.sub(r"\$\{BASH_SOURCE(\[0\])?\}|\$BASH_SOURCE\b", "${0}", text)
    text = re.sub(r"\$\{RANDOM\}|\$RANDOM\b", f"$(({_RANDOM}))", text)
    return re.sub(r"\(\([^()]*\bRANDOM\b", lambda match: match[0].replace("RANDOM", str(_RANDOM)), text)


def cases(source: bytes, translation: Translation, arguments: Sequence[str]) -> Iterator[Case]:
    yield Case(_DEFAULTS, source, arguments)
    for setting in translation.settings:
        value, flag = _changed(setting), "--" + setting.name.rstrip("_").replace("_", "-")
        options = [f"{flag}={value}"]
        if setting.is_flag:
            yield Case(flag, source, arguments, {}, options, [f"--{setting.variable}", value])
        else:
            start, end = setting.span
            yield Case(flag, source[:start] + shlex.quote(value).encode() + source[end:], arguments, {}, options)
    if overrides := {setting.env: _changed(setting) for setting in translation.settings if setting.env}:
        yield Case("the variables that override a default", source, arguments, overrides)
    if translation.reads_arguments:
        yield from (Case(f"{len(more)} more argument(s)", source, [*arguments, *more]) for more in _EXTRA_ARGUMENTS)


def _changed(setting: Setting) -> str:
    text = setting.default.text
    if flipped := {"true": "false", "false": "true", "True": "False", "False": "True"}.get(text or ""):
        return flipped
    if setting.default.type == "int":
        return str(2 * abs(int(text or 0)) or 1)
    return f"{text}1" if text else "7"


def difference(case: Case, translation: Translation, setup: Setup) -> str | None:
    """None where both launch the same. `setup` is that of the trace that got furthest."""
    options = _leading_options(case, translation)
    environ = {**setup.environ, **translation.secrets, **case.variables}
    own = replace(
        setup,
        text=_fixed(case.source.decode()),
        args=[*case.arguments[:options], *case.flags, *case.arguments[options:]],
        environ=environ,
    )
    try:
        made = _recipe_plan(case, translation, replace(setup, environ=environ))
    except ReproError as error:
        # A changed value may make both refuse, or make the script loop.
        done = _traced(replace(own, timeout=min(own.timeout, _REFUSAL_SECONDS)))
        is_alike = not done.of_kind("launch") and case.what != _DEFAULTS
        return None if is_alike else f"the recipe stops ({error}), and the script launches"
    done = _traced(own)
    traced = to_plan(done, done)
    if done.result.limit:
        return done.result.limit
    found = next(_differences(traced, made, environ, translation), None)
    return found and mask_text(found, traced.secrets)


def _traced(setup: Setup) -> Attempt:
    done = attempt(setup)
    return attempt(replace(setup, mirrored=True)) if done.had_write_refused and not setup.mirrored else done


def _leading_options(case: Case, translation: Translation) -> int:
    """How many of the arguments parse_options takes."""
    names = case.arguments[::2] if translation.parses_options else ()
    return 2 * len(list(takewhile(lambda word: word.startswith("--"), names)))


def _recipe_plan(case: Case, translation: Translation, setup: Setup) -> Plan:
    leading = _leading_options(case, translation)
    recipe = recipe_from(translation.text, "the recipe", "recipe.py")
    arguments = split_arguments([*case.arguments[:leading], *case.options], options_of(recipe.options), lenient=False)
    # The script knows nothing of an allocation that it happens to be ported in.
    options = read_options(
        recipe.options, arguments, {**setup.environ, "SLURM_JOB_ID": "", "SLURM_JOBID": ""}, setup.cwd
    )[0]
    passed = tuple(case.arguments[leading:]) if translation.reads_arguments else ()
    plan: Plan = recipe.plan(
        options, _Contained(setup.cwd, setup.environ, trainer_args=passed, fixed_time=STABLE_TIME, setup=setup)
    )
    return plan


def _differences(traced: Plan, made: Plan, environ: Mapping[str, str], translation: Translation) -> Iterator[str]:
    for number, (a, b) in enumerate(zip(traced.launches, made.launches, strict=False), 1):
        facts = [_facts(launch, environ) for launch in (a, b)]
        for name in {**facts[0], **facts[1]}:
            if (theirs := facts[0].get(name)) != (ours := facts[1].get(name)):
                yield f"{name} of launch {number} is {theirs!r} in the script, and {ours!r} in the recipe"
    if len(traced.launches) != len(made.launches):
        yield f"the script makes {len(traced.launches)} launch(es), and the recipe {len(made.launches)}"
    commands = [step.argv for step in made.steps if isinstance(step, Command)]
    # These may in turn run any program.
    is_opaque = any("/" in argv[0] or argv[0] in ("bash", "sh", "sudo", "find", "xargs") for argv in commands)
    for step in traced.steps:
        if not isinstance(step, Recorded):
            continue
        if not step.effect.startswith("missing") and step.argv not in commands and not is_opaque:
            yield f"only the script runs `{shlex.join(step.argv)[:100]}`"
        if (
            step.effect == "missing-command"
            and translation.has_sourced
            and step.argv in commands
            and "_" in os.path.basename(step.argv[0])
            and "/" not in step.argv[0]
        ):
            yield f"{step.argv[0]} may be a function of a sourced file"


def _facts(launch: Launch, environ: Mapping[str, str]) -> dict[str, str | None]:
    variables = own_variables(apply_changes(launch.env, environ))
    return {
        **{f"word {index}": word for index, word in enumerate(launch.argv)},
        **{f"the variable {name}": value for name, value in variables.items()},
        "the directory": launch.cwd,
        "the log": (file := launch.log or launch.output) and os.path.realpath(file),
    }
