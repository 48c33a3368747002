"""`repro check TARGET [ARGS]`."""

from __future__ import annotations

import argparse

from repro import messages
from repro.check.findings import ignored_in, known_codes
from repro.check.report import FORMATS, Verdict, exit_status
from repro.checking import targets as checking
from repro.cli.caller import current_folder
from repro.cli.parser import CANNOT_JUDGE, seconds
from repro.cli.run_options import caller_store
from repro.cli.script_options import ScriptParser, setup_from, setup_from_text
from repro.errors import ReproError
from repro.launch.launchers import launcher_named
from repro.recipes import RECIPES
from repro.run.process.signals import raising_on_stop
from repro.targets.target import target_of


def main(argv: list[str]) -> int:
    parser = ScriptParser("check")
    add = parser.add_argument
    add("--static", action="store_true", help="only the faults of the script, which need no device, data or trainer")
    add("--format", choices=list(FORMATS), default="text")
    add("--ignore", metavar="CODE", action="append", default=[], help="do not report this code")
    add("--strict", action="store_true", help="exit with 1 for a warning too")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--each", action="store_true", help="every word is a script or a folder, to check with no arguments")
    mode("--nodes", action="store_true", help="every word is one node of a job: a saved plan, a run or a quoted target")
    mode("--parse", action="store_true", help="also start the trainer, protected, until its own parser has answered")
    add("--parse-timeout", metavar="SECONDS", type=seconds, help="how long that may take (default: 120)")
    parser.add_target("TARGET")
    options = parser.parse_args(argv)
    try:
        with raising_on_stop():
            verdicts, many = _verdicts(options, parser.target(options))
    except ReproError as error:
        raise ReproError(str(error), CANNOT_JUDGE) from None
    if report := FORMATS[options.format](verdicts, current_folder().resolve()):
        messages.say(report)
    if options.strict and any(verdict.findings for verdict in verdicts):
        return 1
    return exit_status(verdicts, many) or (CANNOT_JUDGE if options.parse and verdicts[0].unjudged else 0)


def _verdicts(options: argparse.Namespace, words: list[str]) -> tuple[list[Verdict], bool]:
    """And whether the call was for many scripts."""
    setup = setup_from(options, words)
    ignored = known_codes(options.ignore, "--ignore") | ignored_in(setup.cwd)
    store = caller_store()
    runs = [word for word in words if word not in RECIPES and store.knows(word)]
    is_a_folder = len(words) == 1 and words[0] not in RECIPES and (setup.cwd / words[0]).is_dir()
    if options.parse and (runs == words or is_a_folder):
        raise ReproError("--parse starts one target; name a script, a command or a recipe")
    if (
        options.nodes
        or runs == words
        or (len(words) > 1 and all(w in runs or w.lower().endswith(".json") for w in words))
    ):
        records = {node.id: node for word in runs for node in store.find(word).nodes}
        targets = [(word, setup_from_text(options, word)) for word in words if word not in runs]
        return [checking.check_job(list(records.values()), targets, ignored)], False
    # A checkout may have a folder named like its launcher.
    is_a_command = len(words) > 1 and launcher_named(words[0]) and not (setup.cwd / words[1]).is_dir()
    if options.each or (words[0] not in RECIPES and not is_a_command and (setup.cwd / words[0]).is_dir()):
        return checking.check_each(setup, words, options.static, ignored), True
    target = target_of(setup)
    verdict = target.check(options.static, ignored)
    if options.parse:
        from repro.checking.parsing import DEFAULT_SECONDS, check_parsers

        parsed = check_parsers(target, options.parse_timeout or DEFAULT_SECONDS, ignored)
        verdict = Verdict(verdict.target, [*verdict.findings, *parsed.findings], parsed.unjudged or verdict.unjudged)
    return [verdict], False
