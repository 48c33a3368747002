"""Running `repro check`, and reading its findings."""

import json
import textwrap


def findings_of(project, *args, **details):
    done = project.repro("check", "--format", "json", *args, **details)
    assert done.stdout, done.stderr
    findings = json.loads(done.stdout)["findings"]
    assert (done.returncode == 1) == any(finding["severity"] == "error" for finding in findings)
    return findings


def static_findings(project, script, *args, **details):
    project.write("train.sh", textwrap.dedent(script).lstrip("\n"))
    return findings_of(project, "--static", "train.sh", *args, **details)


def codes(findings):
    return [finding["code"] for finding in findings]
