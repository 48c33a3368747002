"""The trainer's entry point."""

import os
import sys

from repro.errors import guarded

# transformers imports torch_npu wherever it is installed, which fails without CANN.
if os.environ.get("REPRO_SMOKE_DEVICE") != "npu":
    sys.modules["torch_npu"] = None  # type: ignore[assignment]

from repro.smoke.retool_sft.train import main

raise SystemExit(guarded(main))
