"""Starts the probe in each Python of a launch, then runs the user's own `sitecustomize`.

It stands alone in its folder, which is put first on PYTHONPATH.
"""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_the_probe() -> None:
    spec = importlib.util.spec_from_file_location("_repro_probe", os.path.join(os.path.dirname(_HERE), "__init__.py"))
    if spec and "REPRO_PROBE" in os.environ and sys.hexversion >= 0x03080000:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        importlib.import_module("_repro_probe.start").start()


def _run_the_users_own() -> None:
    others = [folder for folder in sys.path if not folder.endswith("/repro/probe/site")]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        sys.modules["_repro_sitecustomize"] = sys.modules[__name__]
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    _start_the_probe()
finally:
    _run_the_users_own()
