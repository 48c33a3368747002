"""The trainer's entry point."""

from repro.errors import guarded
from repro.smoke.loading import without_collection

with without_collection():
    # The first optimizer would load this later.
    import torch._dynamo  # noqa: F401

    from repro.smoke.zipformer.train import main

raise SystemExit(guarded(main))
