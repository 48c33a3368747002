"""A pytest plugin: tracing scripts, holding them to goldens, and one such test for each that the settings name."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from repro.errors import ReproError
from repro.settings import Settings, load_settings
from repro.testing.cases import Case, cases_of
from repro.testing.results import PROPERTY, Result
from repro.testing.training import tests_of

if TYPE_CHECKING:
    from repro.plan import Plan

SETTINGS = pytest.StashKey[Settings]()
# All that the settings ask for, and those of them that lie outside the paths on the command line.
CASES, LEFT_OUT = pytest.StashKey[list[Case]](), pytest.StashKey[list[Case]]()
_BY_FILE = pytest.StashKey[dict[Path, list[Case]]]()
_RESULTS = pytest.StashKey[dict[Path, Result]]()
# The files of the cases, and the folders above them.
_ON_THE_WAY = pytest.StashKey[set[Path]]()
_LEAST_FOR_A_POOL, _MOST_WORKERS = 8, 8


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--repro-update", action="store_true", help="write the golden of each launch that is tested")
    parser.addoption("--repro-only", action="store_true", help="run only the tests of [tool.repro], with no conftest")
    parser.addoption(
        "--repro-sandbox",
        choices=["auto", "namespaces", "landlock", "none"],
        default="auto",
        help="the sandbox for traced scripts (default: the strongest that works; with none, a script can do harm)",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A project's conftest may import its whole training stack, which a golden does not need."""
    if early_config.known_args_namespace.repro_only:
        early_config.known_args_namespace.noconftest = True


def pytest_configure(config: pytest.Config) -> None:
    try:
        settings = config.stash[SETTINGS] = load_settings(config.rootpath.resolve())
        cases = config.stash[CASES] = cases_of(settings)
    except ReproError as error:
        raise pytest.UsageError(str(error)) from None
    if config.getoption("repro_only") and not cases:
        raise pytest.UsageError("--repro-only: [tool.repro] names no script and no launch; `repro init` finds them")
    by_file = config.stash[_BY_FILE] = {}
    for case in cases:
        by_file.setdefault(_place_of(case.path), []).append(case)
    config.stash[_ON_THE_WAY] = {place for path in by_file for place in (path, *path.parents)}
    for mark in {mark for case in cases for mark in case.marks}:
        config.addinivalue_line("markers", f"{mark}: launches of [tool.repro]")
    config.stash[LEFT_OUT] = []
    given = [(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args]
    is_below_the_root = config.invocation_params.dir.resolve() != config.rootpath.resolve()
    if config.args_source == pytest.Config.ArgsSource.ARGS or (
        is_below_the_root and not config.getoption("repro_only")
    ):
        config.stash[LEFT_OUT] = [case for case in cases if not any(map(case.path.is_relative_to, given))]
    elif config.getoption("repro_only"):
        config.args[:] = [str(settings.root)]
    else:
        # `testpaths` seldom includes the scripts.
        config.args += [str(path) for path in by_file if not any(map(path.is_relative_to, given))]


def _place_of(path: Path) -> Path:
    """A script may be a link, and is then tested under its own name."""
    return path.parent.resolve() / path.name


@pytest.hookimpl(tryfirst=True)
def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """In a folder that pytest would pass over, such as `build`, find the scripts and nothing else."""
    on_the_way, root = config.stash[_ON_THE_WAY], config.stash[SETTINGS].root
    if not on_the_way or not (place := _place_of(collection_path)).is_relative_to(root):
        return None
    folders = [one for one in (place, *place.parents) if one in on_the_way and one != root and one.is_relative_to(root)]
    is_passed_over = any(fnmatch(one.name, pattern) for one in folders for pattern in config.getini("norecursedirs"))
    if config.getoption("repro_only") or (is_passed_over and config.args_source != pytest.Config.ArgsSource.ARGS):
        return place not in on_the_way
    return None


@pytest.hookimpl(tryfirst=True, optionalhook=True)
def pytest_collect_directory(path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """A package's `__init__.py` would be imported before its scripts' tests."""
    return pytest.Dir.from_parent(parent, path=path) if parent.config.getoption("repro_only") else None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    by_file = parent.config.stash[_BY_FILE]
    return ScriptFile.from_parent(parent, path=file_path) if by_file and _place_of(file_path) in by_file else None


class ScriptFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        for case in self.config.stash[_BY_FILE][_place_of(self.path)]:
            yield Golden.from_parent(self, name=case.name if case.is_named else "golden", case=case)
            if not self.config.getoption("repro_update"):
                yield from tests_of(case, self.config.stash[SETTINGS], self)


class Golden(pytest.Item):
    def __init__(self, *, case: Case, **others: Any) -> None:
        super().__init__(**others)
        self.case = case
        for mark in case.marks:
            self.add_marker(mark)

    def runtest(self) -> None:
        _report(self, self._result())

    def _result(self) -> Result:
        """The first test traces for all, on every core, unless xdist shares them out."""
        from repro.testing.golden_file import judged
        from repro.trace.parallel import map_in_processes

        config = self.config
        sandbox, update = config.getoption("repro_sandbox"), config.getoption("repro_update")
        judge = partial(judged, settings=config.stash[SETTINGS], sandbox=sandbox, update=update)
        if _RESULTS not in config.stash:
            cases = [item.case for item in self.session.items if isinstance(item, Golden)]
            cases = [] if len(cases) < _LEAST_FOR_A_POOL or hasattr(config, "workerinput") else cases
            workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
            results = map_in_processes(judge, cases, workers) if cases else []
            config.stash[_RESULTS] = {case.golden: result for case, result in zip(cases, results, strict=True)}
        return config.stash[_RESULTS].get(self.case.golden) or judge(self.case)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"golden of {self.case.name}"

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        is_ours = isinstance(excinfo.value, pytest.fail.Exception)
        return str(excinfo.value) if is_ours else super().repr_failure(excinfo)


def _report(item: pytest.Item, result: Result) -> None:
    __tracebackhide__ = True
    item.user_properties.append((PROPERTY, result.as_data()))
    if failure := result.failure:
        pytest.fail(failure, pytrace=False)


@pytest.fixture
def trace_script(request: pytest.FixtureRequest) -> Callable[..., Plan]:
    """`trace_script(target, *args, env={}, cwd=".")` gives the Plan of a script, a command or a recipe."""

    def trace(
        target: object,
        *args: object,
        env: Mapping[str, object] | None = None,
        cwd: str | Path = ".",
        set: Mapping[str, object] | None = None,
        processes: int | None = None,
    ) -> Plan:
        __tracebackhide__ = True
        from repro.testing.golden_file import traced
        from repro.trace.setup import Resize

        config, variables = request.config, {name: str(value) for name, value in (env or {}).items()}
        case = Case(str(target), tuple(map(str, (target, *args))), request.path, Path(), variables, str(cwd))
        resize = Resize(as_words(set), processes) if set or processes else None
        try:
            return traced(case, config.stash[SETTINGS], config.getoption("repro_sandbox"), resize)
        except ReproError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    return trace


@pytest.fixture
def assert_golden(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`assert_golden(plan, name=None)` holds a Plan to `goldens/TEST_FILE/TEST_NAME.json` beside the test."""
    used: set[Path] = set()

    def check(plan: Plan, name: str | None = None) -> None:
        __tracebackhide__ = True
        from repro.testing.golden_file import held

        path, config = golden_path(request, name, "json"), request.config
        if path in used:
            pytest.fail(
                "this test has used that golden already; give each a name, as in assert_golden(plan, 'resumed')"
            )
        used.add(path)
        label = f"{plan.target} ({path.stem})"
        _report(request.node, held(plan, label, path, config.stash[SETTINGS].root, config.getoption("repro_update")))

    return check


def golden_path(request: pytest.FixtureRequest, name: str | None, ending: str) -> Path:
    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    plain = re.sub(r"[^\w.=\[\]-]", lambda match: f"%{ord(match[0]):02X}", test)
    return request.path.parent / "goldens" / request.path.stem / ".".join(filter(None, (plain, name, ending)))


def as_words(values: Mapping[str, object] | None) -> dict[str, str]:
    """Return each value of `set` as it would be typed after `--set NAME=`."""
    plain = (str, Path)
    return {name: str(one) if isinstance(one, plain) else json.dumps(one) for name, one in (values or {}).items()}
