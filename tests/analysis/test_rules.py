"""The rules for silent faults, on made-up records."""

import pytest

from repro.analysis.rules.search import search
from repro.probe.schema import (
    Batch,
    Broadcast,
    Call,
    Clipping,
    Inputs,
    Line,
    Load,
    Loader,
    Other,
    Saved,
    Signs,
    Tensor,
)
from tests.support.made_up import MODEL, NAMES, digests, run_of, training, with_digest

REPLICAS = MODEL._replace(parameters=[one._replace(replica_of=0) for one in MODEL.parameters])
SHARDS = MODEL._replace(parameters=[one._replace(is_shard=True) for one in MODEL.parameters])


def rank(each=lambda step: {}, steps=6, **details):
    return training(steps, each=lambda step: {"signs": Signs(line="train.py:9"), **each(step)}, **details)


@pytest.fixture
def found(tmp_path):
    def find(*ranks, **details):
        return [(one.code, one.severity, one.step) for one in search(run_of(tmp_path, *ranks, **details)).found]

    return find


def test_a_healthy_run_has_no_finding_and_says_what_did_not_apply(tmp_path):
    findings = search(run_of(tmp_path, rank()))
    assert not findings.found
    assert findings.not_applied["replicas-diverge"] == "one rank trained" and "no-update" not in findings.not_applied


def test_replicas_that_part_for_good(found):
    def parting(*steps):
        return lambda step: {"parameter": with_digest(digests("parameter", step), 1)} if step in steps else {}

    def own_weights(step):
        return {**parting(*range(3, 7))(step), "initial": with_digest(digests("parameter", step - 1), 1)}

    def from_step_3(step):
        return own_weights(step) if step > 3 else parting(3)(step)

    assert found(rank(model=REPLICAS), rank(from_step_3, model=REPLICAS)) == [("replicas-diverge", "error", 3)]
    assert found(rank(), rank(from_step_3)) == [("replicas-diverge", "warning", 3)]
    assert found(rank(model=SHARDS), rank(from_step_3, model=SHARDS)) == []
    assert found(rank(), rank(parting(1, 2, 4, 5))) == []


def test_ranks_with_the_same_inputs(found):
    def given(digest, data_rank):
        model = MODEL._replace(data_rank=data_rank)
        return rank(lambda step: {"inputs": Inputs(digest(step), calls=1)}, model=model)

    assert found(given(int, 0), given(int, 1)) == [("ranks-share-data", "warning", 1)]
    assert found(given(int, 0), given(int, 0)) == []
    assert found(given(int, 0), given(lambda step: -step, 1)) == []
    assert found(given(lambda _: 7, 0), given(lambda _: 7, 1)) == []


def test_workers_with_the_same_batches(found):
    def loaded(batch):
        return rank(lambda step: {"inputs": Inputs(batches=[Batch([str(batch(step))])], loader=Loader(workers=2))})

    assert found(loaded(lambda step: (step - 1) // 2)) == [("workers-repeat", "warning", 1)]
    assert found(loaded(int)) == found(loaded(lambda _: 0)) == []


@pytest.mark.parametrize(("is_shuffled", "shift", "is_found"), [(True, 0, True), (True, 1, False), (False, 0, False)])
def test_epochs_in_one_order(found, is_shuffled, shift, is_found):
    def each(step):
        epoch, at = divmod(step - 1, 3)
        samples = [(5 * (4 * at + index) + shift * epoch) % 12 for index in range(4)]
        return {"inputs": Inputs(samples=[samples], begins_an_epoch=not at, loader=Loader(is_shuffled=is_shuffled))}

    assert found(rank(each)) == [("epochs-repeat", "warning", 4)] * is_found


@pytest.mark.parametrize(
    ("other", "moves", "is_found"),
    [({"is_in_a_trained_model": True}, 0, True), ({"is_in_a_trained_model": True}, 1, False), ({}, 0, False)],
)
def test_a_weight_that_nothing_updates(found, other, moves, is_found):
    def each(step):
        return {"other": digests(step * moves, count=1), "signs": Signs(others_with_gradients=["extra.weight"])}

    lines = rank(each, others=[Other(Tensor("extra.weight", [4]), **other)])
    assert found(lines) == [("not-in-optimizer", "warning", 1)] * is_found


def test_weights_with_no_gradient(found):
    def idle(names, *calls):
        return rank(lambda _: {"signs": Signs(names, calls=calls), "gradient": with_digest(digests(), 0, "0")})

    assert found(idle(NAMES)) == [("no-gradient", "error", 1)]
    cut = Call(NAMES[:1]), Call(NAMES[1:], has_detached_input=True)
    assert found(idle(NAMES[:1], *cut)) == [("no-gradient", "warning", 1)]
    assert found(idle(NAMES[:1], Call(NAMES[1:]))) == []


def test_weights_that_never_change(found):
    def resting(lr):
        return rank(lambda step: {"lr": lr(step), "initial": digests(), "parameter": digests()})

    assert found(resting(lambda _: 0.1)) == [("no-update", "error", 1)]
    assert found(resting(lambda step: step * 1e-12)) == []


def test_gradients_that_are_not_cleared(found):
    assert found(rank(lambda step: {"signs": Signs(uncleared=NAMES * (step > 1))})) == [
        ("gradients-not-cleared", "warning", 2)
    ]
    assert found(rank(lambda step: {"signs": Signs(uncleared=NAMES * (step == 2))})) == []


@pytest.mark.parametrize(("limit", "is_found"), [(1, True), (65536, False)])
def test_clipping_of_scaled_gradients(found, limit, is_found):
    lines = rank(lambda _: {"signs": Signs(scaled_clipping=Clipping(limit)), "scale": 65536.0})
    assert found(lines, probe={"has_scaler": True}) == [("clipped-before-unscale", "error", 1)] * is_found


def test_a_rate_that_stays_0(found):
    assert found(rank(lambda step: {"lr": 0.1 * (step < 4)})) == [("schedule-ends-early", "warning", 4)]
    assert found(rank(lambda step: {"lr": 0.1 * (step < 6)})) == []


def test_a_rate_of_0_throughout_counts_only_in_a_run_that_came_to_its_end(found):
    assert found(rank(lambda _: {"lr": 0.0})) == [("schedule-ends-early", "warning", 1)]
    assert found(rank(lambda _: {"lr": 0.0}), status="stopped") == []


def test_a_module_that_is_left_in_eval_mode(found):
    assert found(rank(lambda step: {"in_eval_mode": [""] * (step > 3)})) == [("wrong-mode", "warning", 4)]
    assert found(rank(lambda _: {"in_eval_mode": ["tower"]})) == []


def test_a_loss_that_broadcasts(found):
    assert found(rank(lambda _: {"signs": Signs(broadcast=Broadcast([8, 1]))})) == [("loss-broadcasts", "warning", 1)]


def test_a_load_that_matched_nothing(tmp_path, found):
    missed = Line(load=Load(1, 20, 20, 0, "module.head.bias", "head.bias"))
    assert "the prefix `module.`" in search(run_of(tmp_path, [missed, *rank()])).found[0].fix
    assert found([missed, Line(load=Load(1, 20, 20, 20)), *rank()]) == []
    assert found([Line(load=Load(1, given=2, wanted=20, matched=2)), *rank()]) == []


@pytest.mark.parametrize(("file", "step", "is_found"), [("a.pt", 0, True), ("a.pt", 2, False), ("best.pt", 0, False)])
def test_a_save_of_the_first_weights(found, file, step, is_found):
    save = Line(saved=Saved(6, file, digests("parameter", step)))
    assert found([*rank(), save]) == [("saved-weights-differ", "warning", 6)] * is_found
