import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.recipes.kit.trainer_args import Flags, Overrides, hydra_text
from tests.support.tools import need_package


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--lr 2", "--lr 2 --log_tps --a-b x"),
        ("--lr=2 --lr=3", "--lr 3 --log_tps --a-b x"),
        ("--lr -1e-3", "--lr -1e-3 --log_tps --a-b x"),
        ("--a_b y --log-tps", "--lr 1 --log_tps --a-b y"),
        ("--a-b=-y", "--lr 1 --log_tps --a-b=-y"),
        ("--new 1 2 --new 3", "--lr 1 --log_tps --a-b x --new 1 2 --new 3"),
    ],
)
def test_flags_replace_in_place(words, expected):
    assert list(Flags({"--lr": 1, "--log_tps": None, "--a-b": "x"}).update(words.split())) == expected.split()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("a.b=3", "a.b=3 c=2"),
        ("+a.b=3", "a.b=3 c=2"),
        ("~c", "a.b=1 ~c"),
        ("+d=1 +d=2", "a.b=1 c=2 +d=2"),
        ("--cfg job a.bc=4", "a.b=1 c=2 a.bc=4 --cfg job"),
    ],
)
def test_hydra_keys_replace_in_place(words, expected):
    assert list(Overrides({"a.b": 1, "c": 2}).update(words.split())) == expected.split()


@given(st.text("a /,=:'\"\\${}[]()é#", max_size=8).map("x{}".format))
def test_hydra_reads_back_the_users_text(text):
    need_package("hydra")
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from omegaconf import OmegaConf

    value = OverridesParser.create().parse_override(f"key={hydra_text(text)}").value()
    assert OmegaConf.create({"key": value}).key == text
