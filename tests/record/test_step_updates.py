"""The lines of a step with several updates are read as one."""

from repro.record.step_updates import joined_steps


def update(model, gradient, parameter, **rest):
    return {"model": model, "lr": [model], "gradient": gradient, "parameter": parameter, "optimizer": gradient, **rest}


def test_the_names_follow_the_fingerprints_with_the_buffers_last():
    first, second, third = joined_steps(
        [
            update(1, "a", "b c", step=1, names=["w", "buffer"]),
            update(2, "d e", "f g", more_of=1, names=["x", "y"]),
            update(1, "h", "i j", step=2),
            update(1, "k", "l m", step=3),
            update(2, "n o", "p q", more_of=3),
        ]
    )
    assert (first["names"], first["parameter"]) == (["w", "x", "y", "buffer"], "b f g c")
    assert (first["gradient"], first["lr"]) == ("a d e", [1, 2])
    assert (second["model"], third["model"], "names" in third) == (1, first["model"], False)


def test_a_shortened_stream_still_depends_on_each_update():
    def parameter(last):
        (step,) = joined_steps([update(1, "all:a", "all:b", step=1), update(2, "all:c", last, more_of=1)])
        return step["parameter"]

    assert parameter("all:d") == parameter("all:d") != parameter("all:e")
