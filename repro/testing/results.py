"""How one golden fared. A result travels as plain data, also from an xdist worker."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

# In a test's `user_properties`.
PROPERTY = "repro_golden"


class Status(Enum):
    SAME = "same"
    DIFFERS = "differs"
    # These two come from --repro-update.
    NEW = "new"
    UPDATED = "updated"
    NOT_JUDGED = "not judged"


class Change(NamedTuple):
    # Counted from 1, where there are several.
    launch: int | None
    name: str
    # None where that side lacks the setting.
    old: str | None
    new: str | None
    is_of_a_config: bool

    def __str__(self) -> str:
        from repro.diff.plans import Difference

        return str(Difference(self.launch, self.name, self.old, self.new))


class Result(NamedTuple):
    name: str
    status: Status
    golden: str
    changes: Sequence[Change] = ()
    # Why it was not judged.
    reason: str = ""
    # The file and the line of each launch, and where the trace may be inexact.
    reached: Sequence[tuple[str, int]] = ()
    notes: Sequence[str] = ()

    @property
    def failure(self) -> str | None:
        if self.status is not Status.DIFFERS:
            return self.reason or None
        lines = [f"{self.name} differs from its golden {self.golden} (golden -> now):"]
        lines += [*(f"  {change}" for change in self.changes), *(f"note: {note}" for note in self.notes)]
        return "\n".join([*lines, "If that is intended, run pytest with --repro-update."])

    def as_data(self) -> dict[str, Any]:
        return {**self._asdict(), "status": self.status.value, "changes": list(map(list, self.changes))}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Result:
        return cls(**{**data, "status": Status(data["status"]), "changes": [Change(*one) for one in data["changes"]]})
