"""The trainer's entry point."""

import os
import sys

from repro.errors import guarded
from repro.smoke.loading import without_collection

# transformers imports torch_npu wherever it is installed, which fails without CANN.
if os.environ.get("REPRO_SMOKE_DEVICE") != "npu":
    sys.modules["torch_npu"] = None  # type: ignore[assignment]


with without_collection():
    # The first optimizer would load this later.
    import torch._dynamo  # noqa: F401

    from repro.smoke.retool_sft.train import main

raise SystemExit(guarded(main))
