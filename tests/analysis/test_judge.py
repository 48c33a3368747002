"""The judge, on records that are made up."""

import pytest

from repro.analysis.exact import Span
from repro.analysis.judge import judge
from repro.analysis.resume_state import not_restored
from repro.analysis.wording import document_of
from repro.errors import ReproError
from repro.probe.schema import Inputs, Line, Other, Tensor
from repro.record.saved_files import SavedFile
from tests.support.made_up import MODEL, digests, resumed, run_of, training, update, with_digest

OF_THE_PROBE = ["loss", "gradient", "parameter", "optimizer"]
WITH_A_BUFFER = MODEL._replace(buffers=[Tensor("norm.mean", [4])])
AVERAGE = [Other(Tensor("Ema.weight", [4]))]


@pytest.fixture
def judged(tmp_path):
    def of(a, b, first=None, second=None, **both):
        runs = (run_of(tmp_path, *own, **{**both, **(more or {})}) for own, more in ((a, first), (b, second)))
        return document_of(judge(*runs))

    return of


def test_a_pass_says_what_it_covers(judged):
    found = judged([training()], [training()])
    assert (found["verdict"], found["compared"], found["not_compared"]) == (
        "identical",
        OF_THE_PROBE,
        ["metrics", "saved-files"],
    )
    assert found["message"].startswith(
        "identical over 4 steps: each loss, gradient, parameter and optimizer state, on 1 rank; not compared: logged"
    )


@pytest.mark.parametrize(
    ("changes", "what", "name"),
    [
        ({"loss": [9.0]}, "loss", None),
        ({"loss": []}, "loss", None),
        ({"loss": [9.0], "batch": "b"}, "batch", None),
        ({"lr": 0.2}, "lr", None),
        ({"gradient": with_digest(digests("gradient", 3), 2)}, "gradient", "head.bias"),
        ({"gradient": with_digest(digests("gradient", 3), 1, "0")}, "gradient", "head.weight"),
        ({"parameter": with_digest(digests("parameter", 3), 0)}, "parameter", "embed.weight"),
        ({"optimizer": with_digest(digests("optimizer", 3), 1)}, "optimizer", "head.weight"),
        ({"settings": [{"weight_decay": 0.0}]}, "optimizer", "embed.weight"),
        ({"buffer": "2"}, "buffer", "norm.mean"),
    ],
)
def test_each_part_of_a_step_counts_on_each_rank(judged, changes, what, name):
    def rank(at=None):
        return training(model=WITH_A_BUFFER, at=at, each=lambda step: {"buffer": "1", "batch": "a"})

    found = judged([rank(), rank()], [rank(), rank({3: changes})])
    assert (found["verdict"], found["step"]) == ("differs", 3)
    assert found["first_difference"] == {"rank": 1, "what": what, "name": name}


def test_what_a_trainer_does_not_have_is_not_called_equal(judged):
    def by_hand():
        return training(model=MODEL._replace(optimizer=None), each=lambda step: {"optimizer": "", "loss": []})

    found = judged([by_hand()], [by_hand()])
    assert found["compared"] == ["gradient", "parameter"] and {"loss", "optimizer"} < set(found["not_compared"])


def test_a_renamed_or_reordered_layer_is_matched(judged):
    renamed = MODEL._replace(parameters=[MODEL.parameters[0]._replace(name="first.weight"), *MODEL.parameters[1:]])
    assert judged([training()], [training(model=renamed)])["verdict"] == "identical"
    changed = training(model=renamed, at={2: {"gradient": with_digest(digests("gradient", 2), 0)}})
    assert judged([training()], [changed])["first_difference"]["name"] == "embed.weight"

    def backwards(step):
        state = update(step).state
        return {
            name: " ".join(getattr(state, name).split()[::-1])
            for name in ("gradient", "parameter", "optimizer", "initial")
        }

    reordered = training(model=MODEL._replace(parameters=MODEL.parameters[::-1]), each=backwards)
    assert judged([training()], [reordered])["verdict"] == "identical"


@pytest.mark.parametrize(
    ("others", "first", "second", "verdict", "is_compared"),
    [
        (AVERAGE, "1234", "1234", "identical", True),
        (AVERAGE, "1234", "1235", "differs", False),
        (AVERAGE, "1111", "2345", "differs", False),
        # A model that nothing changes or uses; and one that the collector frees at another step.
        (AVERAGE, "1111", "2222", "identical", False),
        (AVERAGE, "1100", "1110", "identical", True),
        ([AVERAGE[0]._replace(is_in_a_trained_model=True)], "1111", "2222", "differs", False),
    ],
)
def test_weights_that_no_optimizer_updates(judged, others, first, second, verdict, is_compared):
    a, b = (training(others=others, each=lambda step, own=own: {"other": own[step - 1]}) for own in (first, second))
    found = judged([a], [b])
    assert (found["verdict"], "other-weights" in found["compared"]) == (verdict, is_compared)


def test_an_average_that_one_run_lacks_is_not_compared(judged):
    found = judged([training(others=AVERAGE, each=lambda step: {"other": str(step)})], [training()])
    assert "other-weights" in found["not_compared"] and "only one run has Ema.weight" in found["message"]


def test_only_a_run_that_was_cut_may_be_shorter(judged):
    assert judged([training(4)], [training(2)])["message"].startswith("the runs differ in length: 4 against 2")
    assert judged([training(4)], [training(2)], second={"status": "stopped"})["steps"] == 2
    assert judged([training(4)], [training(2)], first={"status": "stopped"})["verdict"] == "differs"


def test_a_probe_that_ended_early_keeps_its_evidence(judged):
    off = {"probe": {"off": ["its stream reached 256 MiB"]}}
    log = "".join(f"step {step} loss {1 / step:.6f}\n" for step in range(1, 5))
    found = judged([training(4)], [training(2)], second=off, log=log)
    assert (found["verdict"], found["evidence"], found["compared"]) == ("identical", "log", ["loss", "metrics"])
    assert "equal for 2 steps" in found["message"]
    assert judged([training(4)], [training(2, at={2: {"loss": [7.0]}})], second=off, log=log)["step"] == 2


def test_several_updates_of_one_step_are_all_compared(judged):
    def two(last):
        second = MODEL._replace(number=2, parameters=[Tensor("critic.weight")])
        return [
            *training(1),
            Line(model=second),
            Line(update=update(1, model=2, gradient=last, parameter="1", optimizer="1", initial="2")),
        ]

    assert judged([two("a")], [two("a")])["steps"] == 1
    assert judged([two("a")], [two("b")])["first_difference"]["name"] == "critic.weight"


BAR = "\r100%|####| 6/6 [00:00<00:00, 68.72it/s, loss=0.3]"


@pytest.mark.parametrize(
    ("a", "b", "name"),
    [
        ("val_accuracy 0.5", "val_accuracy 0.75", "val_accuracy"),
        ("|  ep_rew_mean  | 9.6 |", "|  ep_rew_mean  | 9.5 |", "ep_rew_mean"),
        ("Test Acc@1 93%", "Test Acc@1 92%", "Test Acc@1"),
        ("step 1 acc 0.5\nstep 2 acc 0.7", "step 1 acc 0.7\nstep 2 acc 0.5", "acc"),
        (f"{BAR}{{'eval_loss': '4.8'}}", f"{{'eval_loss': '4.9'}}\n{BAR}", "eval_loss"),
        (f"{BAR}{{'eval_loss': '4.8'}}", f"{{'eval_loss': '4.8'}}\n{BAR.replace('3]', '4]')}", None),
        (
            "ms/batch 10.2 | loss 0.5\nms/batch 11.0 | loss 0.4",
            "ms/batch 11.7 | loss 0.5\nms/batch 10.1 | loss 0.4",
            None,
        ),
        (
            "loss_time 0.1 eval_runtime 0.3 loss 0.5 took 1.5s",
            "loss_time 0.2 eval_runtime 0.4 loss 0.5 took 1.7s",
            None,
        ),
        # A trainer that logs by the clock; and a number that is no result.
        ("step 1 loss 0.5\nstep 3 loss 0.3", "step 2 loss 0.4\nstep 3 loss 0.3", None),
        ("temperature 61.5", "temperature 63.5", None),
    ],
)
def test_a_logged_result_decides_and_nothing_else_does(judged, a, b, name):
    found = judged([training()], [training()], {"log": f"{a}\n"}, {"log": f"{b}\n"})
    assert found["verdict"] == ("differs" if name else "identical") and (not name or f"`{name}`" in found["message"])


def test_ranks_that_print_at_once_are_no_difference(judged):
    a, b = "step 1 loss 0.5\nstep 1 loss 0.25\n", "step 1 loss step 1 loss 0.251\n0.5\n"
    assert judged([training()] * 2, [training()] * 2, {"log": a}, {"log": b})["verdict"] == "identical"


def saved(name="last.pt", step=4, **tensors):
    return SavedFile(name, step, {key: f"4:{digest}" for key, digest in tensors.items()})


@pytest.mark.parametrize(
    ("a", "b", "verdict", "is_compared"),
    [
        (saved(w=1), saved(w=1), "identical", True),
        (saved(w=1), saved(w=2), "differs", False),
        (saved(w=1), saved(renamed=1), "identical", True),
        (saved("run-0915/last.pt", w=1), saved("run-0916/last.pt", w=2), "differs", False),
        (saved(w=1, step_times=1), saved(w=1, step_times=2), "identical", True),
        (saved(**{"time_embed.weight": 1}), saved(**{"time_embed.weight": 2}), "differs", False),
        (saved(w=1)._replace(integers={"pid": "1"}), saved(w=1)._replace(integers={"pid": "2"}), "identical", True),
        (saved(w=1), saved(w=2, step=3), "identical", False),
        (saved(w=1), saved()._replace(problem="it ends too early"), "identical", False),
        (saved()._replace(digest="1"), saved()._replace(digest="2"), "identical", False),
    ],
)
def test_saved_files_are_compared_by_their_tensors(judged, a, b, verdict, is_compared):
    found = judged([training()], [training()], {"saved": [a]}, {"saved": [b]})
    assert (found["verdict"], "saved-files" in found["compared"]) == (verdict, is_compared)


@pytest.mark.parametrize(
    ("log", "verdict"),
    [("train_loss 0.2\nbest_val_acc 0.1\nval_acc 0.9\n", "identical"), ("val_acc 0.5\nval_acc 0.8\n", "differs")],
)
def test_after_a_resume_the_last_evaluation_counts_and_no_mean_does(judged, log, verdict):
    whole = {"log": "val_acc 0.5\ntrain_loss 0.4\nbest_val_acc 0.9\nval_acc 0.9\n"}
    assert judged([training(6)], [resumed(training(6), 2)], whole, {"log": log})["verdict"] == verdict


LOADED = Inputs(digest=1, samples=[[4, 5]], draws={"model": ["torch"]}, states={"model": {"torch": 1}})


@pytest.mark.parametrize(
    ("changes", "restored", "code", "told"),
    [
        ({"initial": with_digest(digests("parameter", 2), 2)}, [], "weights", "for head.bias; save and load"),
        ({"initial_optimizer": "0 0 0", "parameter": "1 2 3"}, [], "optimizer", "save the optimizer's"),
        ({"initial_optimizer": "0 0 0", "parameter": "1 2 3"}, ["optimizer"], "optimizer", "it loads the optimizer's"),
        ({"lr": 0.5}, [], "schedule", "is 0.5, and should be 0.1; save and load"),
        ({"lr": 0.5}, ["schedule"], "schedule", "still drives the live optimizer"),
        ({"settings": [{"weight_decay": 0.0}]}, [], "optimizer", "`weight_decay` is 0, and should be 0.01"),
        ({"loss": [7.0], "inputs": LOADED._replace(samples=[[0, 1]])}, [], "data", "loads 0, 1 in place of 4, 5"),
        ({"loss": [7.0], "inputs": LOADED._replace(digest=2)}, [], "rng", "the same samples with other values"),
        (
            {"loss": [7.0], "inputs": LOADED._replace(states={"model": {"torch": 2}})},
            [],
            "rng",
            "the model draws on it",
        ),
    ],
)
def test_what_a_resume_has_lost(tmp_path, changes, restored, code, told):
    def lines(at=None):
        return training(5, at=at, each=lambda step: {"inputs": LOADED})

    a, b = run_of(tmp_path, lines()), run_of(tmp_path, resumed(lines({3: changes}), 2), probe={"restored": restored})
    (found,) = not_restored(a, b, 1, 2, judge(a, b, span=Span(2, (True, True))).difference)
    assert (found.code, found.step) == (f"{code}-not-restored", 3) and told in found.message


@pytest.mark.parametrize("line", ['{"update": {"step": "1", "time": 0}}', '{"update": {"time": 0}}', '{"model": []}'])
def test_a_stream_of_the_wrong_shape_is_refused_where_it_is_read(tmp_path, line):
    a, b = run_of(tmp_path, training()), run_of(tmp_path, training())
    with open(f"{b.first.folder}/probe/launch1-rank0.jsonl", "w") as file:
        file.write(f"{line}\n")
    with pytest.raises(ReproError, match="has a line of the wrong shape"):
        judge(a, b)


def test_a_stream_of_a_later_release_asks_for_an_upgrade(tmp_path):
    with pytest.raises(ReproError, match="upgrade repro"):
        judge(run_of(tmp_path, training()), run_of(tmp_path, training(), stream={"format": 99}))
