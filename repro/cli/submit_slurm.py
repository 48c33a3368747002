"""`repro submit slurm`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence

from repro import messages
from repro.cli.caller import caller_environ, current_folder
from repro.cli.run_options import caller_store
from repro.cli.script_options import setup_from
from repro.cli.submit import DEVICE_FLAGS, hand_in, setting_words, submission_from, submit_parser
from repro.cluster import slurm
from repro.errors import ReproError
from repro.settings import load_settings


def main(argv: list[str]) -> int:
    parser = submit_parser("slurm")
    parser.epilog = "Any other option goes to sbatch, such as --partition, --account and --time."
    parser.add_target("TARGET")
    own, for_sbatch, rest = _sorted_out(parser, argv)
    with_devices = not any(word.startswith(DEVICE_FLAGS) for word in own)
    default_own, defaults, _ = _sorted_out(parser, setting_words(load_settings(current_folder()).slurm, with_devices))
    options = parser.parse_args([*default_own, *own, "--", *rest])
    words = parser.target(options)
    setup = setup_from(options, words)
    submission = submission_from(options, words, setup.cwd)
    batch = slurm.write_batch(submission, defaults | for_sbatch, str(setup.cwd), str(caller_store().home))
    if options.dry_run:
        messages.say(batch.script.rstrip("\n"))
        return 0
    environ = caller_environ()
    return hand_in(
        lambda: slurm.submit(batch, environ), submission, str(setup.cwd), ["submit", "slurm", *argv], options.wait
    )


def _sorted_out(
    parser: argparse.ArgumentParser, argv: Sequence[str]
) -> tuple[list[str], dict[str, str | None], list[str]]:
    """Our own options, sbatch's, and the target with its arguments."""
    takes_value = {flag: action.nargs != 0 for action in parser._actions for flag in action.option_strings}
    own, for_sbatch, rest = [], {}, list(argv)
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        is_long = word.startswith("--")
        flag, value = (
            (word.partition("=")[0], word.partition("=")[2] if "=" in word else None)
            if is_long
            else (word[:2], word[2:] or None)
        )
        name = flag[2:] if is_long else slurm.SHORT.get(flag[1:], "")
        if flag not in takes_value and not re.fullmatch(r"[a-z][a-z0-9-]*", name):
            raise ReproError(f"{flag} is not an option that repro knows; give sbatch's options by their long names", 2)
        if value is None and takes_value.get(flag, name not in slurm.SWITCHES):
            if not rest:
                raise ReproError(f"{flag} needs a value", 2)
            value = rest.pop(0)
        if flag in takes_value:
            own.append(flag if value is None else f"{flag}={value}")
        else:
            for_sbatch[name] = value
    return own, for_sbatch, rest
