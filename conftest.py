"""Fixtures for the whole suite."""

import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("tests.support")

from tests.support.project import QUICK, Project  # noqa: E402
from tests.support.tools import need_sandbox  # noqa: E402

os.environ.update(QUICK)
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def sandbox():
    need_sandbox()


@pytest.fixture(params=["namespaces", "landlock"])
def level(request):
    return need_sandbox(request.param)


def pytest_addoption(parser):
    parser.addoption("--update-curves", action="store_true", help="write the golden loss curves of this stack")
