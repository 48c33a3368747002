"""retool-sft against the configs of real releases of verl."""

import pytest

from tests.support.project import RETOOL, assert_refused, value_of
from tests.support.tools import need_package, upstream

NEWER = ["0.7.1", "0.9.1"]
# What the old trainer's keys are called in the new one's config.
SAME_MEANING = {
    "data.multiturn.messages_key": "data.messages_key",
    "data.multiturn.tools_key": "data.tools_key",
    "model.partial_pretrain": "model.path",
    "model.strategy": "engine.strategy",
    "model.fsdp_config.model_dtype": "engine.model_dtype",
    "optim.lr_scheduler": "optim.lr_scheduler_type",
    "ulysses_sequence_parallel_size": "engine.ulysses_sequence_parallel_size",
    "use_remove_padding": "model.use_remove_padding",
    **{f"optim.{key}": f"optim.{key}" for key in ("lr", "betas", "weight_decay", "clip_grad", "lr_warmup_steps_ratio")},
    **{
        f"data.{key}": f"data.{key}"
        for key in ("train_files", "max_length", "train_batch_size", "micro_batch_size_per_gpu")
    },
    **{
        f"trainer.{key}": f"trainer.{key}"
        for key in ("default_local_dir", "logger", "total_epochs", "save_freq", "device")
    },
}


def packages_of(version):
    return next(upstream("verl").glob("lib/*/site-packages")) if version == "0.6.1" else upstream(f"verl-{version}")


def composed(project, version, *trainer_args):
    """The trainer's module, and the config that Hydra makes of our overrides and that release's own files."""
    need_package("hydra")
    from hydra import compose, initialize_config_dir

    project.program("torchrun", "")
    link = project.home / version / "verl"
    if not link.exists():
        link.parent.mkdir()
        link.symlink_to(packages_of(version) / "verl")
    argv = project.launch(*RETOOL, "--", *trainer_args, env={"PYTHONPATH": link.parent})["argv"]
    name = "sft_trainer" if version == "0.6.1" else "sft_trainer_engine"
    with initialize_config_dir(str(link.resolve() / "trainer/config"), version_base=None):
        return value_of(argv, "-m"), compose(name, argv[argv.index("-m") + 2 :])


@pytest.mark.npu
@pytest.mark.parametrize("version", NEWER)
@pytest.mark.parametrize(
    "args",
    [[], ["optim.lr=3e-5", "ulysses_sequence_parallel_size=2", "optim.lr_scheduler=constant"]],
    ids=["defaults", "old-keys"],
)
def test_both_generations_get_the_same_training(project, version, args):
    need_package("hydra")
    from omegaconf import OmegaConf

    (old_module, old), (new_module, new) = composed(project, "0.6.1", *args), composed(project, version, *args)
    assert (old_module, new_module) == ("verl.trainer.fsdp_sft_trainer", "verl.trainer.sft_trainer")
    expected = {key: OmegaConf.select(old, key) for key in SAME_MEANING}
    assert None not in expected.values()
    assert {key: OmegaConf.select(new, new_key) for key, new_key in SAME_MEANING.items()} == expected
    assert new.data.use_dynamic_bsz is False


@pytest.mark.npu
def test_a_new_key_replaces_the_mapped_one(project):
    assert composed(project, NEWER[-1], "model.path=mine")[1].model.path == "mine"


def test_what_the_new_trainer_cannot_do_is_refused(project):
    project.write("verl/trainer/sft_trainer.py")
    assert_refused(project.repro(*RETOOL, "--", "data.multiturn.enable=false"), "multi-turn data only")


def test_the_smoke_trainer_has_exactly_the_real_keys(project):
    need_package("hydra")
    from omegaconf import OmegaConf

    from repro.smoke.retool_sft.config import KEYS

    def leaves(node, prefix=""):
        for key, value in node.items():
            yield from leaves(value, f"{prefix}{key}.") if value and isinstance(value, dict) else [prefix + key]

    assert sorted(KEYS) == sorted(leaves(OmegaConf.to_container(composed(project, "0.6.1")[1])))
