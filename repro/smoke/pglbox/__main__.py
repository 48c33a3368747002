"""The trainer's entry point."""

from repro.errors import guarded
from repro.smoke.pglbox.train import main

raise SystemExit(guarded(main))
