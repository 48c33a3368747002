"""The one definition of a stream: what the probe writes of each rank's steps, and what `record/streams.py` reads.

Each line of a stream is a `Line` as JSON, without the fields that have their default. A field with a default can be
added at any time. Any other change needs a new FORMAT, and a step in `record/upgrade.py`.
"""

from __future__ import annotations

import hashlib
from typing import Any, Mapping, NamedTuple, Sequence

FORMAT = 2
# Fingerprints of different versions cannot be compared.
FINGERPRINT_VERSION = 2
# The fingerprint of a tensor that is not there, and the start of one that stands for a whole list.
ABSENT, COMBINED = "0", "all:"


class Start(NamedTuple):
    framework: str
    rank: int
    world: int
    format: int
    fingerprint: int
    threads: int | str | None = None
    # What else decides the bits of a result, such as the CPU's dispatch level and TF32.
    kernels: Mapping[str, str] = {}
    # Of a Hydra multirun; and how often the launch has been restarted.
    job: int | None = None
    attempt: int = 0
    # Each global generator's state as it was imported.
    rng: Mapping[str, int] = {}
    # By the stack's own count, as after a resume.
    earlier_steps: int | None = None


class Tensor(NamedTuple):
    name: str
    shape: Sequence[int] = ()
    dtype: str = ""
    is_frozen: bool = False
    # Its place among the optimizer's groups.
    group: int | None = None
    is_shard: bool = False
    # Where DDP or a placement declares that ranks hold copies of it: the lowest of those ranks.
    replica_of: int | None = None


class Model(NamedTuple):
    """What one optimizer trains. Fingerprints follow the order of these lists."""

    number: int
    parameters: Sequence[Tensor]
    buffers: Sequence[Tensor] = ()
    # Its class, and the trainer's line that made it.
    optimizer: str | None = None
    line: str | None = None
    # Where the stack declares it: this rank's place among those that should have different data.
    data_rank: int | None = None
    # The optimizer updates more exact copies, so that a parameter may stay as it is.
    has_masters: bool = False


class Other(NamedTuple):
    """A tensor that no optimizer has: one that is frozen, averaged or updated by hand."""

    tensor: Tensor
    # Whether it lies in a model that an optimizer trains.
    is_in_a_trained_model: bool = False
    is_in_eval_mode: bool = False
    # Whether a `state_dict` was loaded into its model.
    is_loaded: bool = False


class State(NamedTuple):
    """What the level `full` adds to an update. Each text holds fingerprints, with spaces between them."""

    model: int
    gradient: str
    parameter: str
    optimizer: str = ""
    buffer: str = ""
    other: str = ""
    # Of each backward pass, and each batch.
    loss: Sequence[float] = ()
    batch: str = ""
    rng: Mapping[str, int] = {}
    # The parameters and the optimizer's state before the update.
    initial: str | None = None
    initial_optimizer: str | None = None
    # The numbers in each of the optimizer's groups, but for the rate. None where they have not changed.
    settings: Sequence[Mapping[str, float]] | None = None
    # The outermost modules in eval mode that have dropout or running statistics in them.
    in_eval_mode: Sequence[str] = ()
    scale: float | None = None
    is_skipped: bool = False
    # The peaks, in bytes.
    memory: int = 0
    device_memory: int | None = None


class Summary(NamedTuple):
    """Of all the values that passed one place in a step."""

    count: int  # type: ignore[assignment]
    squares: float
    sketch: str


class Loader(NamedTuple):
    """As its epoch began."""

    number: int = 0
    workers: int = 0
    is_shuffled: bool = False
    # Whether its workers had served an earlier epoch; and the states of the sampler's generator and of its own.
    is_reused: bool = False
    sampler_state: int | None = None
    state: int | None = None


class Batch(NamedTuple):
    # A fingerprint and the shape of each of its first tensors.
    tensors: Sequence[str] = ()
    shapes: Sequence[Sequence[int]] = ()


class Inputs(NamedTuple):
    """What went into a step."""

    # Of the tensors that the model was called with.
    digest: int | None = None
    calls: int = 0
    # Of the first tensor of each call: the sum of its first dimension, the other dimensions, and its values.
    rows: int = 0
    shapes: Sequence[Sequence[int]] = ()
    floats: Summary | None = None
    integers: Sequence[int] | None = None
    # Of the step's last loader: the indices of each batch, and the batches.
    samples: Sequence[Sequence[int]] = ()
    batches: Sequence[Batch] = ()
    begins_an_epoch: bool = False
    loader: Loader = Loader()
    # For "sampler", "data" and "model": the global generators that it drew on, and their states before that.
    draws: Mapping[str, Sequence[str]] = {}
    states: Mapping[str, Mapping[str, int]] = {}
    # How many values those first tensors have. Those with other dimensions, such as labels, do not add to it.
    size: int = 0


class Share(NamedTuple):
    """A rank's share of a parameter. The texts are packed numbers."""

    size: int
    held: int = 0
    # Ranks with the same place hold copies.
    place: str = ""
    format: str = ""
    # Samples of its values.
    before: str | None = None
    after: str | None = None
    # Sketches. Under tensor parallelism, a gradient may be split otherwise than its weight.
    gradient: str | None = None
    unclipped: str | None = None
    gradient_place: str | None = None
    unclipped_place: str | None = None


class Passage(NamedTuple):
    """What one module gave, and got back."""

    output: Summary | None = None
    gradient: Summary | None = None


class Values(NamedTuple):
    """What the level `modules` adds to the first updates."""

    device: str
    formats: Sequence[str] = ()
    tensors: Mapping[str, Share] = {}
    # In the order in which they return.
    modules: Mapping[str, Passage] = {}
    # Packed samples.
    buffers: Mapping[str, str] = {}
    others: Mapping[str, str] = {}
    # The parameters whose place in the whole is not known.
    unread: Sequence[str] = ()
    is_model_split: bool = False


class Call(NamedTuple):
    """A module with trained parameters of its own, as a training pass called it."""

    parameters: Sequence[str]
    is_in_eval_mode: bool = False
    # Its input was computed in this pass, and no gradient can flow back through it.
    has_detached_input: bool = False


class Broadcast(NamedTuple):
    """A loss that pairs each output with each target."""

    shape: Sequence[int]
    line: str | None = None


class Clipping(NamedTuple):
    """Of gradients that still had a scaler's scale."""

    limit: float
    line: str | None = None


class Signs(NamedTuple):
    """What a search for silent faults adds to an update."""

    # The parameters that have had no gradient but zeros so far; and the other tensors that have had a gradient.
    idle: Sequence[str] = ()
    others_with_gradients: Sequence[str] = ()
    # Those others whose module takes a trained module's output, or gives it its input.
    others_in_line: Sequence[str] = ()
    # The parameters whose gradient of the update before was never cleared.
    uncleared: Sequence[str] = ()
    # In the first updates only.
    calls: Sequence[Call] = ()
    broadcast: Broadcast | None = None
    scaled_clipping: Clipping | None = None
    # The trainer's line of the last backward pass.
    line: str | None = None


class Update(NamedTuple):
    """A step has one or more, each on a line of its own, so that no line waits in a process that may die."""

    step: int
    time: float
    lr: Sequence[float] = ()
    # Since the update before: batches, backward passes, and the seconds of waiting for a batch.
    batches: int = 0
    passes: int = 0
    data_wait: float = 0
    state: State | None = None
    inputs: Inputs | None = None
    values: Values | None = None
    signs: Signs | None = None
    # The seconds in backward passes, where a rank waits for the others.
    backward: float = 0


class Load(NamedTuple):
    """A `state_dict` that was loaded into a model."""

    # Loads into the same model have the same number.
    model: int
    # How many tensors it has, how many the model has, and how many names both have.
    given: int
    wanted: int
    matched: int
    # The first name that only it has, and that only the model has.
    unexpected: str | None = None
    missing: str | None = None
    line: str | None = None


class Saved(NamedTuple):
    """The fingerprints of the tensors that were handed to a save."""

    step: int
    file: str
    tensors: str
    line: str | None = None


class Line(NamedTuple):
    """Each line has one of these."""

    start: Start | None = None
    model: Model | None = None
    others: Sequence[Other] | None = None
    update: Update | None = None
    load: Load | None = None
    saved: Saved | None = None


def as_document(value: Any, has_defaults: bool = False) -> Any:
    """Return it in the types of JSON."""
    if hasattr(value, "_fields"):
        defaults = {} if has_defaults else value._field_defaults
        own = ((name, one) for name, one in zip(value._fields, value) if name not in defaults or one != defaults[name])
        return {name: as_document(one, has_defaults) for name, one in own}
    if isinstance(value, (list, tuple)):
        return [as_document(one, has_defaults) for one in value]
    if isinstance(value, dict):
        return {name: as_document(one, has_defaults) for name, one in value.items()}
    return value


def combined(text: str) -> str:
    """Return one fingerprint for a list of them."""
    if not text or text.startswith(COMBINED):
        return text
    return COMBINED + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
