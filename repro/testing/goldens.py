"""A pytest plugin: tracing scripts, holding them to goldens, and one such test for each script of a glob."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from repro.errors import ReproError
from repro.settings import Settings, load_settings

if TYPE_CHECKING:
    from repro.plan import Plan

SETTINGS = pytest.StashKey[Settings]()
_SCRIPTS = pytest.StashKey[set[Path]]()
# Not the real one, whose files differ between people, and whose name a script may also hold as plain text.
_HOME = "/tmp/repro-home"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--repro-update", action="store_true", help="write the golden of each launch that is tested")
    parser.addoption(
        "--repro-sandbox",
        choices=["auto", "namespaces", "landlock", "none"],
        default="auto",
        help="the sandbox for traced scripts (default: the strongest that works; with none, a script can do harm)",
    )


def pytest_configure(config: pytest.Config) -> None:
    try:
        settings = config.stash[SETTINGS] = load_settings(config.rootpath.resolve())
    except ReproError as error:
        raise pytest.UsageError(str(error)) from None
    scripts = config.stash[_SCRIPTS] = set()
    for pattern in settings.scripts:
        if not (found := {path for path in settings.root.glob(pattern) if path.is_file()}):
            raise pytest.UsageError(f"[tool.repro] scripts: {pattern!r} matches no file under {settings.root}")
        scripts |= found
    # `testpaths` seldom includes the scripts.
    if scripts and config.args_source == pytest.Config.ArgsSource.TESTPATHS:
        searched = [Path(argument).resolve() for argument in config.args]
        config.args += [str(path) for path in sorted(scripts) if not any(map(path.is_relative_to, searched))]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    scripts = parent.config.stash[_SCRIPTS]
    is_script = scripts and file_path.parent.resolve() / file_path.name in scripts
    return ScriptFile.from_parent(parent, path=file_path) if is_script else None


class ScriptFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield ScriptGolden.from_parent(self, name="golden")


class ScriptGolden(pytest.Item):
    def runtest(self) -> None:
        settings = self.config.stash[SETTINGS]
        name = str((self.path.parent.resolve() / self.path.name).relative_to(settings.root))
        _check(self.config, _trace(self.config, name, (), {}, "."), settings.root / settings.goldens / f"{name}.json")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"golden of {self.path.name}"

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        is_ours = isinstance(excinfo.value, pytest.fail.Exception)
        return str(excinfo.value) if is_ours else super().repr_failure(excinfo)


@pytest.fixture
def trace_script(request: pytest.FixtureRequest) -> Callable[..., Plan]:
    """`trace_script(target, *args, env={}, cwd=".")` gives the Plan of a script, a command or a recipe."""

    def trace(target: object, *args: object, env: Mapping[str, object] | None = None, cwd: str | Path = ".") -> Plan:
        __tracebackhide__ = True
        return _trace(
            request.config, str(target), tuple(map(str, args)), {k: str(v) for k, v in (env or {}).items()}, cwd
        )

    return trace


@pytest.fixture
def assert_golden(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`assert_golden(plan, name=None)` holds a Plan to `goldens/TEST_FILE/TEST_NAME.json` beside the test."""
    used: set[Path] = set()

    def check(plan: Plan, name: str | None = None) -> None:
        __tracebackhide__ = True
        path = golden_path(request, name, "json")
        if path in used:
            pytest.fail(
                "this test has used that golden already; give each a name, as in assert_golden(plan, 'resumed')"
            )
        used.add(path)
        _check(request.config, plan, path)

    return check


def golden_path(request: pytest.FixtureRequest, name: str | None, ending: str) -> Path:
    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    plain = re.sub(r"[^\w.=\[\]-]", lambda match: f"%{ord(match[0]):02X}", test)
    return request.path.parent / "goldens" / request.path.stem / ".".join(filter(None, (plain, name, ending)))


def _trace(config: pytest.Config, target: str, args: tuple[str, ...], env: Mapping[str, str], cwd: str | Path) -> Plan:
    from repro.trace.setup import Setup
    from repro.workflows.targets import target_of

    settings = config.stash[SETTINGS]
    # Nothing else of the caller's environment may shape a golden.
    base = {"PATH": os.environ.get("PATH", os.defpath), "HOME": _HOME, "USER": "user", "LANG": "C.UTF-8"}
    environ, workdir = {**base, **settings.env, **env}, (settings.root / cwd).resolve()
    with _failing():
        sandbox = config.getoption("repro_sandbox")
        return target_of(Setup(target, args, workdir, environ, settings.launchers, sandbox, stable=True)).plan()


def _check(config: pytest.Config, plan: Plan, path: Path) -> None:
    from repro.testing import golden_file

    folders = {"<HOME>": _HOME, "<ROOT>": str(config.stash[SETTINGS].root)}
    with _failing():
        golden_file.check(plan, path, folders, config.getoption("repro_update"))


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except ReproError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
