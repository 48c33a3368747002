"""What pytest loads wherever repro is installed. The parts import little until a test uses them."""

_PARTS = ("devices", "device_summary", "goldens", "golden_summary", "curves", "invariants")
pytest_plugins = [f"repro.testing.{name}" for name in _PARTS]
