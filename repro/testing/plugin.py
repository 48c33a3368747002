"""What pytest loads wherever repro is installed. The parts import little until a test uses them."""

pytest_plugins = [f"repro.testing.{name}" for name in ("devices", "summary", "goldens", "curves", "invariants")]
