"""Records that are written by hand, so that a comparison or a rule is tested with no trainer."""

import json
import zlib
from itertools import count

from repro.probe.schema import FINGERPRINT_VERSION, FORMAT, Line, Model, State, Tensor, Update, as_document
from repro.record.model import Record, Run

NAMES = ("embed.weight", "head.weight", "head.bias")
MODEL = Model(1, [Tensor(name, [4, at + 1], "float32", group=0) for at, name in enumerate(NAMES)], optimizer="AdamW")
_numbers = count()


def digests(*key, count=3):
    """So many fingerprints, which follow from the key."""
    return " ".join(f"{zlib.crc32(repr((key, at)).encode()):x}" for at in range(count))


def with_digest(text, at, digest="bad"):
    words = text.split()
    return " ".join([*words[:at], digest, *words[at + 1 :]])


def update(step, lr=0.1, inputs=None, signs=None, **changes):
    """A healthy one. `changes` are fields of its state."""
    state = State(
        model=1,
        gradient=digests("gradient", step),
        parameter=digests("parameter", step),
        optimizer=digests("optimizer", step),
        loss=[1 / step],
        initial=digests("parameter", step - 1),
        initial_optimizer=digests("optimizer", step - 1),
        settings=[{"weight_decay": 0.01}] if step == 1 else None,
    )
    return Update(step, step / 10, [lr], 1, 1, state=state._replace(**changes), inputs=inputs, signs=signs)


def training(steps=4, model=MODEL, others=None, at=None, each=lambda step: {}):
    """The lines of one rank. `at` maps a step to its changes, and `each` gives those of every step."""
    updates = (update(step, **{**each(step), **(at or {}).get(step, {})}) for step in range(1, steps + 1))
    return [Line(model=model), *([Line(others=others)] if others else []), *(Line(update=one) for one in updates)]


def resumed(lines, after):
    """The same training, as a run that began after that step."""
    kept = [line for line in lines if not line.update or line.update.step > after]
    return [
        line._replace(update=line.update._replace(step=line.update.step - after)) if line.update else line
        for line in kept
    ]


def run_of(folder, *ranks, log="", saved=None, probe=None, stream=None, **summary):
    """Each of `ranks` is a list of lines."""
    folder = folder / f"20270101-000000-{next(_numbers):06x}"
    (folder / "probe").mkdir(parents=True)
    streams = []
    for rank, lines in enumerate(ranks):
        name, steps = f"probe/launch1-rank{rank}.jsonl", max(line.update.step for line in lines if line.update)
        (folder / name).write_text("".join(json.dumps(as_document(line)) + "\n" for line in lines))
        known = {"file": name, "launch": 1, "rank": rank, "world": len(ranks), "steps": steps}
        streams.append({**known, "format": FORMAT, "fingerprint": FINGERPRINT_VERSION, **(stream or {})})
    own = {"id": folder.name, "target": "train.py", "host": "a", "started": 0, "command": [], "workdir": "/w"}
    documents = {
        "run.json": {"format": 1, **own, "status": "succeeded", **summary},
        "probe.json": {"level": "full", "processes": 1, "streams": streams, **as_document(probe or {})},
        **({} if saved is None else {"saved.json": {"files": as_document(saved)}}),
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    (folder / "log.txt").write_text(log)
    return Run([Record(str(folder))])
