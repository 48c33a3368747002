"""What a comparison of two runs rests on: what it compared, what only in part, and what not at all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from repro.diff.keyed_files import Matched, Provenance, keys_of, matched
from repro.diff.withheld import incomparable
from repro.masking.secret_names import read_name
from repro.messages import counted, printable, some
from repro.provenance.file_digests import FOLDER_LISTED_FILES
from repro.record.model import Record
from repro.record.secret_digests import Digests

_MOST_NAMED = 5
# Records without the field `others` name no more changed files than this.
_EARLIER_MOST_FILES = 1000
_HOW = {"sampled": "by size, date and sampled blocks", "listing": "by names, sizes and dates"}


class Evidence(NamedTuple):
    compared: list[str]
    in_part: list[str]
    # With any of these, the absence of a difference cannot be judged.
    not_compared: list[str]

    def lines(self) -> Iterator[str]:
        for label, items in zip(("Compared", "Only in part", "Not compared"), self, strict=True):
            if items:
                yield printable(f"{label}: {(', ' if items is self.compared else '; ').join(dict.fromkeys(items))}.")


def of_runs(a: Record, b: Record) -> Evidence:
    evidence = of_provenance(a.provenance, matched(a.provenance, b.provenance, keys_of(a, b)), a.digests, b.digests)
    evidence.compared[:0] = ["flags", "variables"]
    for record in (a, b):
        add_faults_of(record, evidence)
    return evidence


def add_faults_of(record: Record, evidence: Evidence) -> None:
    if cause := record.summary.get("incomplete"):
        evidence.not_compared.append(f"the record {record.id} is incomplete: {cause}")
    elif missing := [name for name in ("plan.json", "environment.json", "provenance.json") if not record.has(name)]:
        evidence.not_compared.append(f"the record {record.id} has no {' and no '.join(missing)}")
    if any(launch.configs is None for launch in record.plan.launches):
        evidence.in_part.append(f"the configs of {record.id}, by their digests")
    if ((record.summary.get("job") or {}).get("nodes") or 1) > 1:
        evidence.in_part.append("the job, by one node")


def of_provenance(a: Provenance, files: Matched, first: Digests, second: Digests) -> Evidence:
    evidence, b = Evidence(["configs"], [], []), files.second
    if files.without_secrets:
        evidence.in_part.append(f"{some(files.without_secrets, _MOST_NAMED)}, without the secrets in them")
    if files.unknown:
        evidence.not_compared.append(f"{some(files.unknown, _MOST_NAMED)}, whose digests need a key that is not here")
    _add_code(a["code"] or {}, b["code"] or {}, evidence)
    for side in (a, b):
        _add_inputs(side["inputs"], evidence)
        evidence.in_part.extend(side["coverage"].get("in_part", ()))
        evidence.not_compared.extend(side["coverage"].get("gaps", ()))
    evidence.compared.append(counted(len({*a["inputs"], *b["inputs"]}), "named input"))
    if shared := (a.get("observed") or {}).keys() & (b.get("observed") or {}).keys():
        _add_inputs({name: b["observed"][name] for name in sorted(shared)}, evidence)
        evidence.compared.append(f"{len(shared)} more that the trainer read")
    if a["packages"] and b["packages"]:
        evidence.compared.append("packages")
    else:
        evidence.in_part.append("the software, since a run has no list of packages")
    if a["hardware"] and b["hardware"]:
        evidence.compared.append("hardware")
    for name in incomparable(first, second):
        # A credential lets a run start, and does not change its result.
        is_credential = read_name(name.name).hint == "strong"
        told = f"{name.name}, whose digests have different keys"
        (evidence.in_part if is_credential else evidence.not_compared).append(told)
    return evidence


def _add_code(a: Mapping[str, Any], b: Mapping[str, Any], evidence: Evidence) -> None:
    for side in (a, b):
        if gaps := side.get("gaps"):
            evidence.not_compared.append(some(gaps, _MOST_NAMED))
        if "others" not in side and len(side.get("changed") or ()) >= _EARLIER_MOST_FILES:
            evidence.not_compared.append(f"changed files after the first {_EARLIER_MOST_FILES:,}")
    kinds = {"git" if "changed" in side else "sources" if "sources" in side else None for side in (a, b)}
    if kinds == {"git"}:
        evidence.compared.append("the checkout with its untracked sources")
    elif kinds == {"sources"}:
        evidence.compared.append(f"{counted(len(b['sources']), 'source file')} under {b.get('root')}")
    elif "git" in kinds:
        why = a.get("without_git") or b.get("without_git") or "no checkout"
        evidence.not_compared.append(f"the code, which git could read for only one run ({why})")
    else:
        evidence.in_part.append("the code, by the script and the trainer's own file")


def _add_inputs(inputs: Mapping[str, Any], evidence: Evidence) -> None:
    for name, entry in inputs.items():
        kind, whole = entry.get("kind"), entry.get("whole")
        if kind in ("unreadable", "special") or (whole and whole.get("unreadable")):
            evidence.not_compared.append(f"{name}, which could not be read")
        elif not whole and entry.get("count") == FOLDER_LISTED_FILES:
            evidence.not_compared.append(f"{name} after its first {FOLDER_LISTED_FILES:,} files")
        elif kind in _HOW or (whole and whole.get("count") != entry.get("count")):
            evidence.in_part.append(f"{name}, {_HOW.get(kind, _HOW['listing'])}")
