"""A cause of a difference in words, with its fix in the trainer's own terms."""

from __future__ import annotations

from collections.abc import Sequence

from repro.launch.roles import words_of
from repro.messages import some
from repro.probe.random_states import TOLD
from repro.record.model import Record
from repro.record.run_settings import settings_of
from repro.record.streams import main_stream
from repro.verify.cause_places import Found

_SEEDING = {"python": "random.seed", "numpy": "np.random.seed", "torch": "torch.manual_seed", "paddle": "paddle.seed"}
_OTHERS = {
    "hash": (
        "hash-order",
        "the order of a set, or another use of `hash`, differs between processes; sort it, or export PYTHONHASHSEED=0",
    ),
    "threads": (
        "threads",
        "sums depend on the number of threads, or on their timing; export OMP_NUM_THREADS, and call `set_num_threads` "
        "only with a fixed number",
    ),
    "kernel": (
        "kernel",
        "a kernel sums in a varying order; call `torch.use_deterministic_algorithms(True)`, or pass --deterministic",
    ),
}
_FOR_A_WORKER = "a seed that follows from the run's own, such as `torch.initial_seed() % 2**32` in a loader's worker"
_INTERVALS = {"steps", "interval", "every", "freq", "frequency", "iters", "period"}
# Many trainers save as they evaluate.
_SAVING = ({"save", "checkpoint", "checkpointing", "ckpt"}, {"eval"})
_NO_SEED = ("None", "none", "-1", "")


def places(lines: Sequence[str], record: Record) -> str:
    return some([line.removeprefix(f"{record.summary['workdir']}/") for line in lines], 3)


def saving_settings(record: Record) -> list[str]:
    """Return the settings that seem to say how often it saves, the likeliest first."""
    numbers = [name for name, value in settings_of(record).items() if value.isdecimal()]
    intervals = [name for name in numbers if _INTERVALS.intersection(words_of(name))]
    return [name for words in _SAVING for name in intervals if words.intersection(words_of(name))]


def explained(found: Found, record: Record) -> tuple[str, str]:
    """Its code, and a sentence."""
    if found.source in _OTHERS:
        return _OTHERS[found.source]
    place = f", first at {places([found.line], record)}" if found.line else ""
    place += f", and also at {places(found.others, record)}" * bool(found.others)
    settings = {name: value for own in record.probe.settings.values() for name, value in own.items()}
    name = min((name for name in settings if words_of(name)[-1:] == ("seed",)), key=len, default=None)
    seed = "0" if name is None or settings[name] in _NO_SEED else f"<its {name}>"
    if found.source == "generator":
        return "unseeded-generator", _of_an_own_generator(found, place, seed)
    stream = main_stream(record)
    source = stream.framework if found.source == "torch" and stream else found.source
    generator, function = TOLD[source], _SEEDING[source]
    if found.seed:
        fault = "gets a seed that differs between runs" if found.seed == "varies" else "is seeded from the system"
        fix = _FOR_A_WORKER if found.is_repeated else "a fixed one" if found.seed == "varies" else "a fixed seed"
        return f"unseeded-{source}", f"{generator} {fault}{place}; give `{function}` {fix}"
    when = "before that" if place else "at the start"
    fix = f"call `{function}({seed})` {when}, and do not seed it again from the system"
    if name and settings[name] in _NO_SEED:
        fix = f"give the trainer's setting `{name}` a value, or call `{function}(0)` {when}"
    return f"unseeded-{source}", f"{generator} has no fixed seed{place}; {fix}; or pass --deterministic"


def _of_an_own_generator(found: Found, place: str, seed: str) -> str:
    if found.is_a_loaders:
        return f"the loader's `generator` gets a seed that differs between runs{place}; call its `manual_seed({seed})`"
    fault = "gets a seed that differs between runs" if found.seed else "is made with no seed"
    fix = f"give it a fixed one, as in `np.random.default_rng({seed})`"
    if found.is_repeated:
        fix = f"it is made many times, so give each its own, as in `np.random.default_rng([{seed}, epoch, index])`"
    return f"a random generator {fault}{place}; {fix}" + ", or pass --deterministic" * (not found.seed)
