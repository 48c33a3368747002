import pytest

from repro.errors import ReproError
from tests.support.smoke import Smoke
from tests.support.tools import need_package


@pytest.fixture
def inputs(tmp_path):
    for package in ("transformers", "pyarrow", "hydra"):
        need_package(package)
    from repro.smoke.retool_sft import config, prepare

    prepare.write_inputs(tmp_path)
    return tmp_path, config.load(["data.multiturn.enable=true"]).data.multiturn


def test_only_the_assistants_tokens_are_trained(inputs):
    from transformers import PreTrainedTokenizerFast

    from repro.smoke.retool_sft import conversations

    folder, keys = inputs
    row = conversations.read(str(folder / "data/train.parquet"), keys)[0]
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder / "model")
    tokens, is_trained = conversations.encode(row, tokenizer, 128, "error")
    assert [turn["role"] for turn in row.messages] == ["user", "assistant", "tool", "assistant"]
    trained = tokenizer.decode([token for token, wanted in zip(tokens, is_trained, strict=True) if wanted])
    assert trained == "".join(turn["content"] + "<|im_end|>" for turn in row.messages[1::2])
    with pytest.raises(ReproError, match=r"raise data\.max_length"):
        conversations.encode(row, tokenizer, 20, "error")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"chat": []}, "no column 'messages'"),
        ({"messages": [{"role": "assistant", "content": "x"}]}, "row 0: messages must"),
    ],
)
def test_wrong_data_is_named(inputs, row, cause):
    import pyarrow.parquet

    from repro.smoke.retool_sft import conversations

    folder, keys = inputs
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), folder / "wrong.parquet")
    with pytest.raises(ReproError, match=cause):
        conversations.read(str(folder / "wrong.parquet"), keys)


@pytest.mark.cpu
def test_a_second_run_in_one_folder_trains_again_and_fsdp2_agrees(project, next_port):
    smoke = Smoke(project, "retool-sft", next_port)
    first = smoke.losses("--", "trainer.total_training_steps=4")
    second = smoke.losses("--nproc-per-node", "2", "--", "trainer.total_training_steps=4", "model.strategy=fsdp2")
    assert len(first) == 4
    assert second == pytest.approx(first, rel=1e-4)
