"""Comparing a recipe's trial run with the script's trace: at the defaults, and with each option changed in turn."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile, zip_longest
from typing import NamedTuple

from repro.errors import ReproError
from repro.plan import Launch
from repro.plan.environment import apply_changes, own_variables
from repro.plan.secrets import mask_text
from repro.port.scope import Setting
from repro.port.shell_query import TIMELESS
from repro.port.translation import Translation
from repro.port.trial_run import fixed, is_from_a_query, is_own, run_recipe, why_stopped
from repro.recipes.arguments import read_options, split_arguments
from repro.recipes.kit.options import options_of
from repro.recipes.recipe_file import recipe_from
from repro.trace import programs
from repro.trace.attempt import Attempt, attempt
from repro.trace.reading import to_plan
from repro.trace.session import Event
from repro.trace.setup import Setup

_CHANGE_FILES = ("rm", "rmdir", "cp", "mv", "ln", "chmod", "chown", "touch")
_EFFECTS = tuple(programs.RECORDED.keys() - {"sleep"})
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


class Verdict(NamedTuple):
    # None where both do the same.
    difference: str | None
    # The launches that are steps of the recipe, and those inside other scripts or shell calls.
    own: int = 0
    hidden: int = 0


def cases(source: bytes, translation: Translation, arguments: Sequence[str]) -> Iterator[Case]:
    yield Case(_DEFAULTS, source, arguments)
    for setting in translation.settings:
        value, flag = _changed(setting), "--" + setting.name.rstrip("_").replace("_", "-")
        options = [f"{flag}={value}"]
        if setting.is_flag:
            yield Case(flag, source, arguments, {}, options, [f"--{setting.variable}", value])
        else:
            start, end = setting.span
            yield Case(flag, source[:start] + _quoted(value).encode() + source[end:], arguments, {}, options)
    if overrides := {setting.env: _changed(setting) for setting in translation.settings if setting.env}:
        yield Case("the variables that override a default", source, arguments, overrides)
    if translation.reads_arguments:
        yield from (Case(f"{len(more)} more argument(s)", source, [*arguments, *more]) for more in _EXTRA_ARGUMENTS)
    # parse_options would take them first.
    for flag_words in () if translation.parses_options else translation.flags:
        yield Case(f"the script's {flag_words[0]}", source, [*flag_words, *arguments])


def _quoted(value: str) -> str:
    """Single quotes would stay in a default such as "${X:=...}"."""
    return value if shlex.quote(value) == value else '"' + re.sub(r'[\\"$`]', r"\\\g<0>", value) + '"'


def _changed(setting: Setting) -> str:
    text = setting.default.text
    if flipped := {"true": "false", "false": "true", "True": "False", "False": "True"}.get(text or ""):
        return flipped
    if setting.default.type == "int":
        return str(2 * abs(int(text or 0)) or 1)
    return f"{text}1" if text else "7"


def judge(case: Case, translation: Translation, setup: Setup) -> Verdict:
    """`setup` is that of the trace that got furthest."""
    leading = _leading_options(case, translation)
    environ = {**setup.environ, **translation.secrets, **case.variables}
    args = [*case.arguments[:leading], *case.flags, *case.arguments[leading:]]
    setup = replace(
        setup, environ=environ, args=args, text=fixed(case.source.decode()), watched=(*_CHANGE_FILES, "bash", "sh")
    )
    try:
        trial = _traced(_with_the_recipe(case, translation, setup))
        stopped, launches = why_stopped(trial), trial.of_kind("launch")
    except ReproError as error:
        stopped, launches = str(error), []
    if stopped and not launches:
        # A changed value may make both refuse, or make the script loop.
        done = _traced(replace(setup, timeout=min(setup.timeout, _REFUSAL_SECONDS)))
        is_alike = not done.of_kind("launch") and case.what != _DEFAULTS
        return Verdict(None if is_alike else f"the recipe stops ({stopped}), and the script launches")
    done = _traced(replace(setup, mirrored=trial.setup.mirrored))
    if done.setup.mirrored and not trial.setup.mirrored:
        trial = attempt(replace(trial.setup, mirrored=True))
    if limit := done.result.limit or trial.result.limit:
        return Verdict(limit)
    traced, made = to_plan(done, done), to_plan(trial, trial)
    differences = [
        *_premature(trial),
        *_launch_differences(traced.launches, made.launches, environ),
        *_step_differences(done, trial),
    ]
    told = differences and differences[0] + (
        f"; the recipe stops ({stopped})" if stopped and len(made.launches) < len(traced.launches) else ""
    )
    own = sum(map(is_own, trial.of_kind("launch")))
    return Verdict(mask_text(told, {*traced.secrets, *made.secrets}) if told else None, own, len(made.launches) - own)


def _traced(setup: Setup) -> Attempt:
    done = attempt(setup)
    return attempt(replace(setup, mirrored=True)) if done.had_write_refused and not setup.mirrored else done


def _leading_options(case: Case, translation: Translation) -> int:
    """How many of the arguments parse_options takes."""
    names = case.arguments[::2] if translation.parses_options else ()
    return 2 * len(list(takewhile(lambda word: word.startswith("--"), names)))


def _with_the_recipe(case: Case, translation: Translation, setup: Setup) -> Setup:
    leading = _leading_options(case, translation)
    recipe = recipe_from(translation.text, "the recipe", "recipe.py")
    arguments = split_arguments([*case.arguments[:leading], *case.options], options_of(recipe.options), lenient=False)
    # The script knows nothing of an allocation that it happens to be ported in.
    outside = {**setup.environ, "SLURM_JOB_ID": "", "SLURM_JOBID": ""}
    options = read_options(recipe.options, arguments, outside, setup.cwd)[0]
    passed = case.arguments[leading:] if translation.reads_arguments else ()
    return replace(setup, work=partial(run_recipe, recipe, options, passed, setup.script, setup.forgiven))


def _premature(trial: Attempt) -> Iterator[str]:
    for event in trial.of_kind("launch", "watched", *_EFFECTS):
        only_asks = _is_about_the_environment(event) or (event.kind == "watched" and event.argv[0] not in _CHANGE_FILES)
        finds_a_node = event.argv[0] == "srun" and "hostname" in event.argv
        if is_from_a_query(event) and not (only_asks or finds_a_node):
            yield f"a substitution or a sourced file runs `{_shown(event.argv)}`, which a dry run would start too"


def _is_about_the_environment(event: Event) -> bool:
    return event.argv[0] == "module" or (
        event.kind in ("install", "missing-command")
        and bool({"shell.bash", "activate", "deactivate", "show", "list", "freeze", "info"} & set(event.argv[1:4]))
    )


def _launch_differences(theirs: Sequence[Launch], ours: Sequence[Launch], environ: Mapping[str, str]) -> Iterator[str]:
    for number, pair in enumerate(zip(theirs, ours, strict=False), 1):
        a, b = (_facts(launch, environ) for launch in pair)
        for name in {**a, **b}:
            if _unnamed(a.get(name)) != _unnamed(b.get(name)):
                yield f"{name} of launch {number} is {a.get(name)!r} in the script, and {b.get(name)!r} in the recipe"
    if len(theirs) != len(ours):
        yield f"the script makes {len(theirs)} launch(es), and the recipe {len(ours)}"


def _step_differences(done: Attempt, trial: Attempt) -> Iterator[str]:
    for a, b in zip_longest(_other_steps(done), _other_steps(trial)):
        if a != b:
            where = f" in {b[1]}" if a and b and a[0] == b[0] else ""
            theirs, ours = (f"`{_shown(step[0])}`" if step else "nothing more" for step in (a, b))
            yield f"the script runs {theirs}, and the recipe {ours}{where}"
    for event in done.of_kind("missing-command") if done.of_kind("missing-source") else ():
        if "_" in event.argv[0] and "/" not in event.argv[0]:
            yield f"{event.argv[0]} may be a function of a sourced file"


def _other_steps(done: Attempt) -> Iterator[tuple[tuple[str, ...], str]]:
    """Those of the script's own text: what another file does follows from how it is called."""
    launches = 0
    jobs: dict[str, int] = {}
    for event in done.of_kind("launch", "job", "watched", "missing-command", *_EFFECTS):
        launches += event.kind == "launch"
        if event.kind == "job":
            jobs.setdefault(event.argv[0], launches)
        if event.kind in ("launch", "job"):
            continue
        is_shell_call = event.argv[0] in ("bash", "sh") and event.argv[1:2] == ("-c",)
        # A recipe asks these before its steps, or not at all where the answer goes unused.
        if not (event.source or is_shell_call or event.argv[0] in TIMELESS or _is_about_the_environment(event)):
            argv = _without_ids(event.argv, jobs) if event.kind == "kill" else event.argv
            yield tuple(map(_unnamed, argv)), os.path.realpath(event.cwd)


def _without_ids(argv: Sequence[str], jobs: Mapping[str, int]) -> Iterator[str]:
    """A process id differs from run to run. After `--`, a negative one is that of a group."""
    for index, word in enumerate(argv):
        pid = word.removeprefix("-") if "--" in argv[:index] else word
        yield word.replace(pid, f"the job after launch {jobs[pid]}") if pid in jobs else word


def _unnamed(text: str | None) -> str:
    """mktemp gives another name each time."""
    return "\0" if text is None else re.sub(r"\btmp\.[A-Za-z0-9]{10}\b", "tmp.X", text)


def _shown(argv: Sequence[str]) -> str:
    return shlex.join(argv)[:100]


def _facts(launch: Launch, environ: Mapping[str, str]) -> dict[str, str | None]:
    variables = own_variables(apply_changes(launch.env, environ))
    return {
        **{f"word {index}": word for index, word in enumerate(launch.argv)},
        **{f"the variable {name}": value for name, value in variables.items()},
        "the directory": os.path.realpath(launch.cwd),
        "the log of errors": next(
            (file for file in launch.stderr if file[0] == "/" and file not in launch.stdout), None
        ),
        "the log": (file := launch.log or launch.output) and os.path.realpath(file),
    }
