"""A recipe's run inside the trace's sandbox, where its steps and its queries see the same files as the script."""

from __future__ import annotations

import gc
import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from repro.compat.sourcing import Sourced
from repro.errors import ReproError
from repro.plan import Command, EnvChange, Launch, Plan, Step
from repro.plan.bash_form import as_bash
from repro.recipes import Recipe
from repro.recipes.arguments import read_options
from repro.recipes.common_options import NONE_GIVEN
from repro.recipes.kit.context import Context
from repro.recipes.planning import arguments_of
from repro.targets.called_recipe import run_bash, split_off_question
from repro.trace.attempt import Attempt
from repro.trace.session import STABLE_TIME, Event

_RANDOM = 12345
_STOPPED = "\nthe recipe stops: "
_OWN_LAUNCH = "_REPRO_OWN"
# The interceptor then treats a bash as the script itself, and not as one that the script called.
_AS_THE_SCRIPT = "_repro_nested=; "


def fixed(text: str) -> str:
    """As text that `bash -c` runs like the file, with one number for every $RANDOM and $$."""
    # Bash drops a backslash that ends a file.
    text += "\n" * text.endswith("\\")
    text = re.sub(r"\$\{BASH_SOURCE(\[[0-9]\])?(?=[}#%])", "${0", text.replace("${FUNCNAME[1]}", "main"))
    text = re.sub(r"\$\{RANDOM\}|\$RANDOM\b|\$\$", f"$(({_RANDOM}))", re.sub(r"\$BASH_SOURCE\b", "${0}", text))
    return re.sub(r"\(\([^()]*\bRANDOM\b", lambda match: match[0].replace("RANDOM", str(_RANDOM)), text)


def why_stopped(trial: Attempt) -> str:
    return trial.result.stderr.partition(_STOPPED)[2]


def is_from_a_query(event: Event) -> bool:
    return event.order[0] % 2 == 1


def is_own(launch: Event) -> bool:
    """A step of the plan, rather than a launch inside another script or a shell call."""
    return _OWN_LAUNCH in launch.environ


class _Failed(BaseException):
    pass


@dataclass(frozen=True)
class _Stage(Context):
    script: str = ""
    # What the script's trace went on past.
    forgiven: Sequence[str] = ()
    turns: Iterator[int] = field(default_factory=lambda: itertools.count(2, 2))

    def _in_turn(self, environ: Mapping[str, str], is_query: bool) -> dict[str, str]:
        return {**environ, "_REPRO_AT": f"{next(self.turns) + is_query}||"}

    def shell(self, argv: Sequence[str], environ: Mapping[str, str], cwd: Path) -> tuple[int, str]:
        with suppress(OSError):
            cwd.mkdir(parents=True, exist_ok=True)
        return super().shell(_as_the_script(argv), self._in_turn(environ, True), cwd)

    def source(
        self,
        path: Path,
        environ: Mapping[str, str],
        variables: Mapping[str, str] | None = None,
        commands: str | None = None,
    ) -> Sourced:
        return super().source(path, self._in_turn(environ, True), variables, commands)

    def exists(self, name: str | Path) -> bool:
        """`cd` asks this, and the proof makes a folder that is missing."""
        return True

    def random_number(self) -> int:
        return _RANDOM

    def give_up(self, message: str, status: int, cause: str) -> None:
        if cause not in self.forgiven:
            super().give_up(message, status, cause)

    def stops_at_failures(self) -> bool:
        return "failures" not in self.forgiven

    def carry_out(self, stage: Plan) -> int:
        if stage.blockers and "missing-source" not in self.forgiven:
            raise ReproError(stage.blockers[0])
        steps, question = split_off_question(list(map(self._marked, stage.steps)))
        # A traced launch succeeds, though its redirection may fail for want of what an earlier one would have made.
        if steps and self._run(steps, (Command,) if self.stops_at_failures() else ()):
            raise _Failed
        return self._run([question], (Command,)) if question else 0

    def _run(self, steps: Sequence[Step], stops_at: tuple[type, ...]) -> int:
        text = _AS_THE_SCRIPT + as_bash(steps, self.environ, stops_at)
        return run_bash(text, self._in_turn(self.environ, False), self.script)

    def _marked(self, step: Step) -> Step:
        if isinstance(step, Launch):
            return replace(step, env=(*step.env, EnvChange("set", _OWN_LAUNCH, "1")))
        if isinstance(step, Command) and step.argv[:2] == ("bash", "-c") and step.argv[3:4] == (self.script,):
            return replace(step, argv=_as_the_script(step.argv))
        return step


def _as_the_script(argv: Sequence[str]) -> tuple[str, ...]:
    return (*argv[:2], _AS_THE_SCRIPT + fixed(argv[2]), *argv[3:])


def run_recipe(
    recipe: Recipe, words: Sequence[str], script: str, forgiven: Sequence[str], environ: Mapping[str, str]
) -> int:
    """Do what `repro run RECIPE WORDS` does. Call it only in the sandbox's own fork."""
    # Our descriptors are closed here, so no old object may close its number again.
    gc.freeze()
    tempfile.tempdir = environ.get("TMPDIR", "/tmp")
    try:
        arguments = arguments_of(recipe, words)
        if arguments.common._replace(config=()) != NONE_GIVEN:
            raise ReproError("repro takes one of its flags for its own")
        # The script knows nothing of an allocation that it happens to be ported in.
        outside = {**environ, "SLURM_JOB_ID": "", "SLURM_JOBID": ""}
        options, config_env = read_options(recipe.options, arguments, outside, Path(environ["PWD"]))
        stage = _Stage(
            Path(environ["PWD"]),
            environ,
            trainer_args=arguments.trainer_args,
            config_env=config_env,
            fixed_time=STABLE_TIME,
            guesses=False,
            script=script,
            forgiven=forgiven,
        )
        stage.carry_out(recipe.plan(options, replace(stage, perform=stage.carry_out)))
    except _Failed:
        return 1
    except (ReproError, OSError) as error:
        os.write(2, os.fsencode(f"{_STOPPED}{error}"))
        return 1
    return 0
