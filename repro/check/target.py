"""All the checks of a script, or of a Plan that is already made."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from repro.check import directives, script_events, script_text
from repro.check.continuations import lost_arguments
from repro.check.findings import WARNING, Finding, found
from repro.check.launch import static_faults, target_variables
from repro.check.quoting import Expansions, split_arguments
from repro.check.report import Verdict, masked
from repro.check.script_variables import Variables
from repro.check.scripts import Script, Scripts
from repro.launch.configs.snapshot import secrets_in
from repro.launch.job import Job, job_of
from repro.launch.sbatch import Directives
from repro.masking.secrets import secret_values
from repro.plan import Command, Download, Launch, MissingTrainer, Plan, Recorded
from repro.trace.attempt import Attempt
from repro.trace.reading import to_plan
from repro.trace.session import Probe
from repro.trace.setup import Setup
from repro.trace.tracer import attempts

# A sweep repeats one launch with other numbers.
MOST_LAUNCHES = 200
MOST_MACHINE_CHECKS = 8
_COUNTING = ("batch-size", "too-many-processes", "rank-out-of-range")
_FOLLOW_FROM_ABSENCE = ("missing-input", "missing-trainer", "framework-broken")


def check_plan(plan: Plan, setup: Setup, static: bool, ignored: frozenset[str]) -> Verdict:
    scripts = Scripts()
    findings = [*_launch_faults(plan, setup, static, scripts)]
    if not static:
        # A recipe names its missing trainer itself, with better advice.
        if any(isinstance(blocker, MissingTrainer) for blocker in plan.blockers):
            findings = [finding for finding in findings if finding.code != "missing-trainer"]
        for blocker in plan.blockers:
            findings.append(
                found("missing-trainer" if isinstance(blocker, MissingTrainer) else "missing-requirement", blocker)
            )
    return _verdict(plan, findings, scripts, ignored)


def check_script(setup: Setup, static: bool, ignored: frozenset[str]) -> Verdict:
    # LANGUAGE keeps bash's messages readable to the rules.
    sbatch = Directives(setup.content())
    allocation = {} if "SLURM_JOB_ID" in setup.environ else sbatch.variables()
    setup = replace(setup, probe=Probe(), environ={**allocation, **setup.environ, "LANGUAGE": "en"})
    done, first = attempts(setup)
    plan, scripts = to_plan(done, first), Scripts()
    ran = {(event.source, event.line or 0) for event in done.of_kind("visit")}
    main = os.path.normpath(setup.cwd / setup.script)
    every = [
        script for path in dict.fromkeys([main, *sorted(path for path, _ in ran)]) if (script := scripts.get(path))
    ]
    # Others' files, such as conda's, are read for their variables only.
    homes = (f"{setup.cwd}/", f"{os.path.dirname(main)}/")
    own = [script for script in every if script.path.startswith(homes) and "/site-packages/" not in script.path]

    findings = [finding for script in own for finding in script_text.saving_faults(script)]
    # With carriage returns in every value, all else that is found would only follow from them.
    if not any(finding.code == "crlf" for finding in findings):
        for script in own:
            unfilled = [*script_text.bare_placeholders(script)]
            findings += [*lost_arguments(script), *(unfilled or script_text.syntax_error(script, done.result.stderr))]
        if not any(finding.code == "lost-arguments" for finding in findings):
            findings += script_events.arguments_as_commands(done)
        findings += directives.placeholders(sbatch, main, str(done.setup.cwd))
        findings += (one for script in own if script.path == main for one in directives.after_a_command(script))
        findings += _event_faults(done, scripts)
        findings += _traced_faults(plan, done, static, scripts, Variables(every, ran, done.setup.environ), own, sbatch)
    # The lost arguments, run as a command, are what hides the status.
    if any(finding.code == "lost-arguments" for finding in findings):
        findings = [finding for finding in findings if finding.code != "hidden-exit-status"]
    return _verdict(plan, findings, scripts, ignored)


def _event_faults(done: Attempt, scripts: Scripts) -> Iterator[Finding]:
    yield from script_events.unfilled_folders(done, scripts)
    yield from script_events.arguments_of_tee(done, scripts)
    yield from script_events.missing_sources(done, scripts)
    yield from script_events.missing_log_folders(done, scripts)
    yield from script_events.hidden_exit_statuses(done, scripts)


def _traced_faults(
    plan: Plan,
    done: Attempt,
    static: bool,
    scripts: Scripts,
    known: Variables,
    own: Sequence[Script],
    sbatch: Directives,
) -> Iterator[Finding]:
    environ, args = done.setup.environ, done.setup.args
    given = environ if environ.get("SLURM_JOB_NAME") != "trace" else sbatch.variables()
    unknown = sorted(name for name in known.read if name.startswith("SLURM_") and name not in given)
    unknown += [event.argv[0] for event in done.of_kind("devices")]
    made = {os.path.join(event.cwd, word) for event in done.of_kind("existing") for word in event.argv[1:]}
    jobs = {launch: job_of(launch, environ) for launch in plan.launches[:MOST_LAUNCHES]}
    expansions = Expansions(own, environ, args, str(done.setup.cwd))
    of_launches = [finding for job in jobs.values() for finding in expansions.faults(job)]
    of_launches += _launch_faults(plan, done.setup, static, scripts, known.read, args, made)
    of_variables = [*known.not_exported(list(jobs.values()))] if jobs else []
    for launch, job in jobs.items():
        unplaced = (*split_arguments(job, args), *directives.too_many_processes(sbatch, job), *known.unset_in_body(job))
        of_launches += (scripts.place(finding, launch.source, launch.line) for finding in unplaced)
        of_variables += known.empty_values(job, target_variables(launch, job), bool(args))
    for finding in of_launches:
        if unknown and finding.code in _COUNTING:
            message = f"{finding.message}, unless {unknown[0]} gives other numbers in a real run"
            finding = finding._replace(severity=WARNING, message=message)
        yield finding
    yield from (finding for finding in of_variables if any(finding.file == script.path for script in own))


def _launch_faults(
    plan: Plan,
    setup: Setup,
    static: bool,
    scripts: Scripts,
    read: set[str] | None = None,
    passed: Sequence[str] = (),
    made: set[str] | None = None,
) -> Iterator[Finding]:
    """`read` are the variables that the script reads, and `made` the files that its launches found."""
    if not static:
        from repro.check.machine import effective_variables
    sites: set[object] = set()
    # A script that starts several nodes itself has them all on this host.
    ranks = {
        job.node_rank for job in (job_of(one, {}) for one in plan.launches[:MOST_LAUNCHES]) if (job.nodes or 1) > 1
    }
    for launch in plan.launches[:MOST_LAUNCHES]:
        job = job_of(launch, setup.environ)
        typed = {name: job.environ[name] for name in setup.typed_variables if name in job.environ}
        effective = None if static else effective_variables(launch, job)
        findings = [*static_faults(job, typed | target_variables(launch, job), effective, passed, read or ())]
        if len(ranks) > 1 or (job.node_rank == 0 and _is_one_of_a_set(launch.source)):
            findings = [finding for finding in findings if finding.code != "loopback-master"]
        if not static and (launch.source, launch.line) not in sites and len(sites) < MOST_MACHINE_CHECKS:
            sites.add((launch.source, launch.line))
            findings += _after_earlier_steps(plan, launch, job, made or set())
        yield from (scripts.place(finding, launch.source, launch.line) for finding in findings)


def _is_one_of_a_set(source: str | None) -> bool:
    """With `node1.sh` beside `node2.sh`, each node has its own script, and the first may well call itself localhost."""
    pattern = re.sub(r"(?i)(node|rank|worker)([_-]?)[0-9]+(?=[^/]*$)", r"\1\2[0-9]*", glob.escape(source or ""))
    return len(glob.glob(pattern)) > 1


def _after_earlier_steps(plan: Plan, launch: Launch, job: Job, made: set[str]) -> Iterator[Finding]:
    """What is absent now may be there once the earlier steps have really run."""
    from repro.check.machine import machine_faults

    earlier = plan.steps[: plan.steps.index(launch)]
    will_be_prepared = any(isinstance(step, Command | Download) for step in earlier)
    may_be_fetched = any(
        isinstance(step, Launch)
        or (isinstance(step, Recorded) and step.effect in ("download", "unpack", "install", "remote"))
        for step in earlier
    )
    for finding in machine_faults(job, before_launch=False, made=made):
        if finding.code not in _FOLLOW_FROM_ABSENCE:
            yield finding
        elif not (will_be_prepared and finding.code == "missing-input"):
            message = f"{finding.message}, unless an earlier step brings it"
            yield finding._replace(severity=WARNING, message=message) if may_be_fetched else finding


def _verdict(plan: Plan, findings: list[Finding], scripts: Scripts, ignored: frozenset[str]) -> Verdict:
    secrets = set(plan.secrets)
    for launch in plan.launches:
        job = job_of(launch, {})
        secrets.update(secret_values(launch.argv, job.environ), *map(secrets_in, job.configs if findings else ()))
    unjudged = plan.script and (
        plan.script.limit or (plan.script.why_no_launch and f"no launch: {plan.script.why_no_launch}")
    )
    return Verdict(plan.target, masked(scripts.unsilenced(findings, ignored), secrets), unjudged or None)
