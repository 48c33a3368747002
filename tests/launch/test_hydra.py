"""Our reading of a Hydra folder, held to Hydra's own."""

import json
import textwrap

import pytest

from repro.launch.job import Job
from tests.support.tools import need_package, upstream

FOLDER = {
    "config": """
        defaults:
          - base
          - _self_
          - model: small
          - optim: ${model}
          - db@source: mysql
          - db@target: mysql
          - logger: null
          - optional local: absent
          - experiment: null
          - override hydra/job_logging: disabled
        seed: 1
        model: {depth: 0, name: mine}
        hooks: [{a: 1, b: 2}]
    """,
    "base": "seed: 0\nextra: {a: 1}",
    "model/small": "defaults: [{head: linear}, _self_]\ndepth: 2",
    "model/big": "defaults: [small]\ndepth: 12",
    "model/head/linear": "bias: true",
    "model/head/mlp": "# @package heads.main\nwidth: 4",
    "optim/small": "lr: 1",
    "optim/big": "lr: 2",
    "db/mysql": "port: 3306",
    "db/sqlite": "file: a",
    "logger/csv": "csv: {every: 1}",
    "logger/text": "text: {every: 2}",
    "callbacks/stop": "patience: 3",
    "experiment/fast": """
        # @package _global_
        defaults:
          - override /model: big
          - override /db@target: sqlite
        extra: null
        hooks: [{a: 3}]
    """,
}


def leaves(node, key=""):
    if isinstance(node, dict) and node:
        return {k: v for name, one in node.items() for k, v in leaves(one, f"{key}.{name}").items()}
    if isinstance(node, list) and any(isinstance(one, dict | list) for one in node):
        return {k: v for number, one in enumerate(node) for k, v in leaves(one, f"{key}[{number}]").items()}
    return {key[1:]: node}


def by_hydra(folder, name, overrides):
    need_package("hydra")
    from hydra import compose, initialize_config_dir
    from omegaconf import OmegaConf

    with initialize_config_dir(str(folder), version_base=None):
        return leaves(OmegaConf.to_container(compose(name, overrides)))


def assert_same(job, expected):
    ours = {one.name: one.entry for one in job.composition.settings if not one.name.startswith("hydra.")}
    assert job.composition.is_whole and ours.keys() == expected.keys()
    for key, value in expected.items():
        if type(value) in (int, bool) or (isinstance(value, str) and value):
            assert ours[key].values == (value if isinstance(value, str) else json.dumps(value),), key


@pytest.mark.parametrize(
    "overrides",
    [
        "",
        "model=big",
        "model/head=mlp",
        "db@source=sqlite",
        "logger=[csv,text]",
        "+callbacks=stop",
        "~optim",
        "experiment=fast",
        "experiment=fast model=small",
    ],
)
def test_groups_packages_and_overrides(project, overrides):
    for name, text in FOLDER.items():
        project.write(f"conf/{name}.yaml", textwrap.dedent(text).lstrip())
    project.write("src/t.py", "NAME = 'config'\n@hydra.main('../conf', config_name=NAME)\ndef main(config): ...")
    job = Job(["python", "src/t.py", *overrides.split()], {"PWD": str(project.path)})
    assert_same(job, by_hydra(project.path / "conf", "config", overrides.split()))


@pytest.mark.parametrize("version", ["0.7.1", "0.9.1"])
@pytest.mark.parametrize(
    ("module", "name", "overrides"),
    [
        ("sft_trainer", "sft_trainer_engine", ["engine=megatron", "optim=megatron"]),
        ("main_ppo", "ppo_trainer", []),
        ("main_ppo", "ppo_trainer", ["model_engine=veomni"]),
    ],
)
def test_the_real_folders_of_verl(version, module, name, overrides):
    checkout = upstream(f"verl-{version}")
    job = Job(["python", "-m", f"verl.trainer.{module}", *overrides], {"PWD": str(checkout)})
    assert_same(job, by_hydra(checkout / "verl/trainer/config", name, overrides))
