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


# Further cases of a kind that another test covers, and that each take half a minute. They would take CI past its time.
_THOROUGH = (
    "test_the_cause_in_a_torch_trainer[reseed",
    "test_the_cause_in_a_torch_trainer[dropout",
    "test_a_varying_number_of_threads",
    "test_an_unseeded_torch_trainer_is_made_deterministic",
    "test_two_smoke_runs_differ",
    "test_a_second_run_in_one_folder_trains_again",
    "test_the_weights_are_the_same_with_the_probe[zero",
    "test_the_weights_are_the_same_with_the_probe[compile",
    "test_one_and_two_ranks_agree_at_the_same_global_batch[zipformer-cpu",
    "test_one_and_two_ranks_agree_at_the_same_global_batch[retool-sft-cpu",
    "test_a_changed_learning_rate_turns_the_golden_red[retool-sft",
    "test_a_changed_learning_rate_turns_the_golden_red[deepseek-ocr2",
    "test_a_recipe_trains_one_model_on_two_nodes",
    *(
        f"{test}[{recipe}-cpu"
        for test in ("test_it_follows_its_golden_curve", "test_it_is_reproducible")
        for recipe in ("zipformer", "retool-sft", "deepseek-ocr2")
    ),
)


def pytest_itemcollected(item):
    if item.name.startswith(_THOROUGH):
        item.add_marker(pytest.mark.thorough)
