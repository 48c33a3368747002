"""The trainer's entry point."""

from repro.errors import guarded
from repro.smoke.loading import without_collection

with without_collection():
    from repro.smoke.pglbox.train import main

raise SystemExit(guarded(main))
