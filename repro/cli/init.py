"""`repro init`."""

from __future__ import annotations

import glob
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from repro import messages
from repro.cli.caller import current_folder
from repro.cli.parser import Parser
from repro.errors import ReproError
from repro.messages import counted, printable
from repro.onboarding import workflow
from repro.onboarding.settings_text import globs_for, launches_for, with_goldens
from repro.onboarding.survey import Surveyed, candidates_in, likeliest_trainer, survey
from repro.provenance.project_files import top_of_checkout
from repro.record.files import write_whole
from repro.run.process.signals import raising_on_stop
from repro.settings import NamedLaunch, Settings, load_settings, settings_in
from repro.testing.cases import Case, cases_of, of_a_launch
from repro.testing.golden_file import write_golden
from repro.trace.script_commands import launches_in

_LONGEST_PROBLEM = 220
_ADVICE = """\
Give such a script its arguments or variables in pyproject.toml, then run `repro init` again:
  [[tool.repro.launch]]
  name = "NAME"
  command = "SCRIPT ARGUMENTS"
  env = { VARIABLE = "VALUE" }"""

_PROPOSAL = """To really train, add this to pyproject.toml, and the trainer's packages to the workflow:
  [[tool.repro.launch]]
  name = "small"
  command = "{command}"
  test = {{ strict = true }}"""


def main(argv: list[str]) -> int:
    Parser("init").parse_args(argv)
    folder = current_folder().resolve()
    top = Path(top_of_checkout(str(folder)) or folder)
    settings = load_settings(folder)
    # A pyproject.toml above the repository is another project's.
    if not (settings.root.is_relative_to(top) and (settings.root / "pyproject.toml").exists()):
        settings = Settings(top)
    is_set_up = bool(settings.scripts or settings.launch)
    try:
        with raising_on_stop():
            found = _with_settings(settings) if is_set_up else _from_nothing(settings)
            covered = is_set_up or any(one.golden for one in found)
            _write_goldens(found)
            if covered:
                _write_the_workflow(top, settings.root)
    except OSError as error:
        raise ReproError(f"cannot write {error.filename}: {error.strerror}") from None
    _name_the_rest(found)
    if not covered:
        raise ReproError(f"no script under {settings.root} launches anything; `repro trace SCRIPT` says why")
    messages.say("Next: run `pytest --repro-only`, read the new files, and commit them.")
    if not any(launch.test for launch in settings.launch):
        trainer = likeliest_trainer(found)
        messages.say(_PROPOSAL.format(command=shlex.join(trainer.words) if trainer else "train.sh"))
    return 0


def _from_nothing(settings: Settings) -> list[Surveyed]:
    found = survey(candidates_in(settings), settings)
    covered = [one for one in found if one.golden]
    if not covered:
        return found
    marked = [one for one in covered if one.marks]
    launches = list(launches_for([(one.case.name, one.marks) for one in marked]))
    names = [one.case.name for one in covered]
    globs = globs_for(names, [one.case.name for one in found if not one.golden])
    _add_to(settings.root / "pyproject.toml", globs, launches, names)
    named = {one.case.name: of_a_launch(launch, settings) for one, launch in zip(marked, launches, strict=True)}
    messages.say(f"pyproject.toml: added {counted(len(covered), 'script')}, {len(marked)} with a device's marker")
    return [one._replace(case=named.get(one.case.name, one.case)) for one in found]


def _add_to(path: Path, globs: list[str], launches: Sequence[NamedLaunch], names: Sequence[str]) -> None:
    before = os.fsdecode(path.read_bytes()) if path.exists() else ""
    text = os.fsencode(with_goldens(before, globs, launches))
    try:
        cases = cases_of(settings_in(text, path))
    except ReproError as error:
        raise ReproError(f"cannot add to {path}, which is left as it was: {error}") from None
    # A glob also finds what git ignores, and what lies in an environment.
    unwanted = {case.name for case in cases if not case.is_named} - set(names)
    text = os.fsencode(
        with_goldens(before, [*globs, *(f"!{glob.escape(name)}" for name in sorted(unwanted))], launches)
    )
    write_whole(path.resolve(), [text], path.stat().st_mode & 0o777 if path.exists() else 0o666, is_essential=True)


def _with_settings(settings: Settings) -> list[Surveyed]:
    """The settings stay as they are. Only the goldens that they still lack are made."""
    cases = cases_of(settings)
    taken = {case.path for case in cases}
    if others := [
        case.name for case in candidates_in(settings) if case.path not in taken and _has_a_launch(case, settings)
    ]:
        messages.say(printable(f"not named in [tool.repro], though they seem to launch: {messages.some(others, 10)}"))
    return survey([case for case in cases if not case.golden.exists()], settings)


def _has_a_launch(case: Case, settings: Settings) -> bool:
    return any(launches_in(str(case.path), settings.launchers))


def _write_goldens(found: Sequence[Surveyed]) -> None:
    new = [(one.golden, one.case.golden) for one in found if one.golden and not os.path.lexists(one.case.golden)]
    for golden, path in new:
        write_golden(golden, path)
    if new:
        messages.say(f"wrote {counted(len(new), 'golden')}")


def _write_the_workflow(top: Path, root: Path) -> None:
    path, source = top / workflow.PATH, workflow.installed_from()
    if os.path.lexists(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(workflow.workflow_text(os.path.relpath(root, top), source))
    messages.say(f"wrote {workflow.PATH}")
    if not source:
        messages.say(
            f"It installs repro from the repository variable {workflow.VARIABLE}: set that to git+URL of repro."
        )


def _name_the_rest(found: Sequence[Surveyed]) -> None:
    if rest := [one for one in found if one.problem]:
        messages.say(f"no golden for {counted(len(rest), 'script')}, until you supply what is missing:")
        for one in rest:
            messages.say(printable(f"  {one.case.name}: {one.problem}")[: len(one.case.name) + _LONGEST_PROBLEM])
        messages.say(_ADVICE)
