"""Lightning's command line, which starts its own processes."""

from __future__ import annotations

from repro.launch.trainers.family import Family


class Lightning(Family):
    in_source = r"\bLightningCLI\b"
    signature = ("trainer.max_epochs", "trainer.accelerator", "trainer.default_root_dir")
    default_output = ("--trainer.default_root_dir", "lightning")
    reads_exponents = True


FAMILY = Lightning()
