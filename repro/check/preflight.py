"""The quick checks that come before every real launch."""

from __future__ import annotations

from collections.abc import Callable, Container
from pathlib import Path

from repro import messages
from repro.check.continuations import lost_arguments
from repro.check.findings import ERROR, WARNING, Finding, has_error, ignored_in
from repro.check.launch import static_faults, target_variables
from repro.check.machine import effective_variables, machine_faults
from repro.check.report import masked, one_line
from repro.check.scripts import Scripts
from repro.launch.configs.snapshot import secrets_in
from repro.launch.job import Job
from repro.masking.secrets import secret_values
from repro.plan import Launch


class Preflight:
    def __init__(self, workdir: Path, passed: Container[str] = ()) -> None:
        """`passed` are the script's own arguments."""
        self._workdir, self._passed, self._scripts = workdir, passed, Scripts()
        self._ignored = ignored_in(workdir)
        self._told: set[Finding] = set()

    def allows(self, launch: Launch, job: Job, keep: Callable[[bytes], None]) -> bool:
        """Print the findings, which `keep` gets too."""
        script = self._scripts.get(launch.source)
        read = {match[1] for _, match in script.search(r"\$\{?(\w+)")} if script else set()
        findings = [
            *static_faults(job, target_variables(launch, job), effective_variables(launch, job), self._passed, read),
            *(lost_arguments(script, launch.line or 0) if script else ()),
            *machine_faults(job, before_launch=True),
        ]
        findings = [one if one.stops_run else one._replace(severity=WARNING) for one in findings]
        placed = (self._scripts.place(finding, launch.source, launch.line) for finding in findings)
        secrets = secret_values(launch.argv, job.environ).union(*map(secrets_in, job.configs))
        findings = masked(self._scripts.unsilenced(placed, self._ignored), secrets)
        for finding in findings:
            if finding.severity == ERROR or finding not in self._told:
                messages.note(line := f"repro: {finding.severity}: {one_line(finding, self._workdir)}")
                keep(f"{line}\n".encode())
        self._told.update(findings)
        if has_error(findings):
            messages.error("the trainer was not started; --no-check starts it all the same")
        return not has_error(findings)
