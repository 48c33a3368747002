"""Printing a Plan in the form that was asked for."""

from __future__ import annotations

import os
from collections.abc import Mapping

from repro import messages
from repro.cli.caller import caller_shell
from repro.plan import Plan


def print_plan(plan: Plan, output_format: str, shell: str | None, environ: Mapping[str, str]) -> None:
    if output_format == "json":
        from repro.plan.json_form import render_json

        messages.say(render_json(plan, environ))
    elif output_format == "shell":
        from repro.plan.shell_form import omissions, render_shell

        for omission in omissions(plan):
            messages.warn(omission)
        messages.say(render_shell(plan, os.path.basename(shell or caller_shell(environ)).lower()))
    else:
        from repro.plan.text_form import render_text

        messages.say(render_text(plan))
