"""The trainer's entry point."""

from repro.errors import guarded
from repro.smoke.deepseek_ocr2.train import main

raise SystemExit(guarded(main))
