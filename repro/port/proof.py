"""Comparing a recipe's trial run with the script's trace: at the defaults, and with each option changed in turn."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from repro.errors import ReproError
from repro.masking.secrets import mask_text
from repro.messages import counted
from repro.plan import Launch
from repro.plan.environment import apply_changes, own_variables
from repro.port.scope import Setting
from repro.port.shell_query import TIMELESS
from repro.port.translation import Translation
from repro.port.trial_run import fixed, is_from_a_query, is_own, run_recipe, why_stopped
from repro.recipes.common_options import HARNESS_OPTIONS, is_data_file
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
    # The script's text and arguments, the words that the recipe gets for them, and further variables of both.
    source: bytes
    arguments: Sequence[str]
    recipe_words: Sequence[str]
    variables: Mapping[str, str] = {}


class Verdict(NamedTuple):
    # None where both do the same.
    difference: str | None
    # The launches that are steps of the recipe, and those inside other scripts or shell calls.
    own: int = 0
    hidden: int = 0


def cases(source: bytes, translation: Translation, arguments: Sequence[str]) -> Iterator[Case]:
    """Each command line that the script takes reaches the recipe as it would through the shim."""
    shim = translation.shim("recipe.py")
    leading = _leading_options(arguments) if translation.parses_options else 0

    def through_the_shim(words: Sequence[str]) -> Sequence[str]:
        # The recipe would give its trainer the words that the script ignores.
        ignored = 0 if translation.reads_arguments else len(arguments) - leading
        return shim.arguments(words[: len(words) - ignored])

    def old_line(what: str, words: Sequence[str]) -> Case:
        return Case(what, source, words, through_the_shim(words))

    defaults = old_line(_DEFAULTS, arguments)
    yield defaults
    for setting in translation.settings:
        if setting.is_flag and not (setting.is_sourced and is_data_file(setting.default.text or "")):
            flag = "--" + setting.variable.replace("_", "-")
            yield old_line(
                setting.flag, [*arguments[:leading], flag, _flag_value(setting, source), *arguments[leading:]]
            )
        else:
            (start, end), value = setting.span, _changed(setting)
            edited = source[:start] + _quoted(value).encode() + source[end:]
            yield Case(setting.flag, edited, arguments, [f"{setting.flag}={value}", *defaults.recipe_words])
    if overrides := {setting.env: _changed(setting) for setting in translation.settings if setting.env}:
        yield defaults._replace(what="the variables that override a default", variables=overrides)
    if translation.reads_arguments:
        yield from (old_line(counted(len(more), "more argument"), [*arguments, *more]) for more in _EXTRA_ARGUMENTS)
    # parse_options would take them first.
    for flag_words in () if translation.parses_options else translation.flags:
        case = old_line(f"the script's {flag_words[0]}", [*flag_words, *arguments])
        yield case
        if flag_words[0][2:].partition("=")[0].replace("_", "-") in HARNESS_OPTIONS:
            yield case._replace(what=f"the recipe's {flag_words[0]}", recipe_words=case.arguments)


def _quoted(value: str) -> str:
    """Single quotes would stay in a default such as "${X:=...}"."""
    return value if shlex.quote(value) == value else '"' + re.sub(r'[\\"$`]', r"\\\g<0>", value) + '"'


def _flag_value(setting: Setting, source: bytes) -> str:
    """Return a value that parse_options takes: it sources a config, and keeps a boolean a boolean."""
    if setting.is_sourced:
        return os.devnull
    is_boolean = re.search(rf"\b{setting.variable}=[\"']?(true|false)\b", source.decode())
    return "true" if setting.default.text is None and is_boolean else _changed(setting)


def _changed(setting: Setting) -> str:
    text = setting.default.text
    if flipped := {"true": "false", "false": "true", "True": "False", "False": "True"}.get(text or ""):
        return flipped
    if setting.default.type == "int":
        return str(2 * abs(int(text or 0)) or 1)
    return f"{text}1" if text else "7"


def judge(case: Case, translation: Translation, setup: Setup) -> Verdict:
    """`setup` is that of the trace that got furthest."""
    environ = {**setup.environ, **translation.secrets, **case.variables}
    text, watched = fixed(case.source.decode()), (*_CHANGE_FILES, "bash", "sh")
    setup = replace(setup, environ=environ, args=case.arguments, text=text, watched=watched)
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


def _leading_options(arguments: Sequence[str]) -> int:
    """Return how many of the arguments parse_options takes."""
    count = 0
    while count < len(arguments) and re.match(r"--.", arguments[count]):
        count += 1 if "=" in arguments[count] else 2
    return min(count, len(arguments))


def _with_the_recipe(case: Case, translation: Translation, setup: Setup) -> Setup:
    recipe = recipe_from(translation.text, "the recipe", "recipe.py")
    return replace(setup, work=partial(run_recipe, recipe, case.recipe_words, setup.script, setup.forgiven))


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
        yield f"the script makes {counted(len(theirs), 'launch')}, and the recipe {len(ours)}"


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
