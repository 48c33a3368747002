"""What pytest loads wherever repro is installed. The parts import little until a test uses them."""

pytest_plugins = ["repro.testing.devices", "repro.testing.goldens", "repro.testing.curves", "repro.testing.invariants"]
