"""`repro submit slurm`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence

from repro import messages
from repro.cli.caller import caller_environ, current_folder
from repro.cli.node import devices_of
from repro.cli.run_options import caller_store
from repro.cli.script_options import setup_from
from repro.cli.submit import DEVICE_FLAGS, as_a_test, hand_in, setting_words, submission_from, submit_parser
from repro.cluster import slurm
from repro.cluster.directives import merged, script_options
from repro.cluster.srun_calls import check_for_srun
from repro.errors import ReproError
from repro.launch.sbatch import LONG_NAMES
from repro.settings import load_settings
from repro.targets.target import target_of

# As in `--gpus a100:8`.
_TYPED_DEVICES = re.compile(r"[\w.-]+:([0-9]+)")


def main(argv: list[str]) -> int:
    parser = submit_parser("slurm")
    parser.epilog = "Any other option goes to sbatch, such as --partition, --account and --time. "
    parser.epilog += "With `test [OPTIONS]` before the target, the job is `repro test` on all nodes."
    parser.add_target("TARGET")
    own, for_sbatch, rest = _sorted_out(parser, argv)
    project = load_settings(current_folder()).slurm
    typed = parser.parse_args([*own, "--", *rest])
    typed.workdir = typed.workdir or project.get("workdir")
    words, of_the_test = parser.target(typed), None
    if words[0] == "test":
        from repro.cli.test import parsed

        of_the_test, words = words[1:], parsed(words[1:]).words
    try:
        target = target_of(setup_from(typed, words))
    except ReproError as error:
        raise ReproError(str(error), 2) from None
    check_for_srun(target)
    typed_devices = bool(devices_of(typed)) or "gres" in for_sbatch
    of_script = script_options(target, has_workdir=bool(typed.workdir), has_devices=typed_devices)
    has_devices = bool(devices_of(typed) or of_script.has_devices)
    defaults = setting_words(project, with_devices=not has_devices)
    default_own, default_for_sbatch, _ = _sorted_out(parser, defaults)
    options = parser.parse_args([*default_own, *of_script.own, *own, "--", *rest])
    setup = setup_from(options, words)
    submission = submission_from(options, words, target)
    if of_the_test is not None:
        submission = as_a_test(submission, options, of_the_test)
    chosen = merged(default_for_sbatch, of_script.for_sbatch, for_sbatch)
    typed_names = {*for_sbatch, *["gres"] * typed_devices}
    batch = slurm.write_batch(submission, chosen, str(setup.cwd), str(caller_store().home), typed_names)
    if options.dry_run:
        messages.say(batch.script.rstrip("\n"))
        return 0
    environ = caller_environ()
    return hand_in(
        lambda: slurm.submit(batch, environ), submission, str(setup.cwd), ["submit", "slurm", *argv], options
    )


def _sorted_out(
    parser: argparse.ArgumentParser, argv: Sequence[str]
) -> tuple[list[str], dict[str, str | None], list[str]]:
    """Our own options, sbatch's, and the target with its arguments."""
    takes_value = {flag: action.nargs != 0 for action in parser._actions for flag in action.option_strings}
    own, rest = [], list(argv)
    for_sbatch: dict[str, str | None] = {}
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        is_long = word.startswith("--")
        flag, value = (
            (word.partition("=")[0], word.partition("=")[2] if "=" in word else None)
            if is_long
            else (word[:2], word[2:] or None)
        )
        name = flag[2:] if is_long else LONG_NAMES.get(flag[1:], "")
        if flag not in takes_value and not re.fullmatch(r"[a-z][a-z0-9-]*", name):
            raise ReproError(f"{flag} is not an option that repro knows; give sbatch's options by their long names", 2)
        if value is None and takes_value.get(flag, name not in slurm.SWITCHES):
            if not rest:
                raise ReproError(f"{flag} needs a value", 2)
            value = rest.pop(0)
        if flag.startswith(DEVICE_FLAGS) and flag in takes_value and (typed := _TYPED_DEVICES.fullmatch(value or "")):
            for_sbatch.setdefault("gres", f"{flag[2:5]}:{value}")
            value = typed[1]
        if flag in takes_value:
            own.append(flag if value is None else f"{flag}={value}")
        else:
            for_sbatch[name] = value
    return own, for_sbatch, rest
