"""Naming the rank that a stalled run waits for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from repro.diagnose.model import Diagnosis
from repro.diagnose.places import Rank, Standing, named

_SAME_CALLS = "every rank must make the same collectives in the same order; give all the same number of batches"


def hang(standing: Standing, absent_nodes: Sequence[int] = ()) -> Diagnosis:
    ranks, evidence = standing.ranks, list(standing.lines())
    step = max((rank.step for rank in ranks if rank.step is not None), default=None)

    def found(code: str, rank: int | None, message: str, fix: str | None = None) -> Diagnosis:
        return Diagnosis(code, rank, step, message[0].upper() + message[1:], evidence, fix)

    if standing.is_at_the_rendezvous or any(rank.place.awaits == "joining" for rank in ranks):
        return found("stalled-rank", *_not_joined(standing, absent_nodes))
    if not ranks:
        return found("stalled-rank", None, "no Python process of the run answered, so its stacks are not known")
    waiting = [rank for rank in ranks if rank.place.waits_in]
    outside = [rank for rank in ranks if not rank.place.waits_in]
    if waiting and standing.missing and not outside:
        told = (
            f"{named(standing.missing)} gave no answer, and has likely exited or lost its node; the others wait for it"
        )
        return found(
            "stalled-rank", standing.missing[0], told, f"see the end of its log. If it ended early, {_SAME_CALLS}"
        )
    if outside:
        return found("stalled-rank", *_outside(outside, bool(waiting)))
    if _may_be_healthy(ranks) and not _is_a_deadlock(ranks):
        told = "the ranks wait in different groups or transfers, as those of a split model rightly do"
        return found("stalled-rank", None, told, "compare their steps, and run again with NCCL_DEBUG=INFO")
    if explained := _skipped_pass(ranks) or _forward_pass_alone(ranks):
        return found("collective-mismatch", *explained)
    if len({rank.place.waits_in for rank in ranks}) > 1:
        groups = standing.groups()
        odd = _odd_group(groups)
        return found("collective-mismatch", odd[0].number, _mismatch(odd, groups), _SAME_CALLS)
    told = f"every rank waits in {ranks[0].place.doing}, so the cause is likely the network or a device"
    return found("stalled-rank", None, told, "run again with NCCL_DEBUG=INFO, and check the links between the nodes")


def _may_be_healthy(ranks: Sequence[Rank]) -> bool:
    """Return whether the ranks are in one step, and each group in one collective.

    A send rightly meets a receive, and an all-to-all has uneven sizes.
    """
    if len({rank.begun for rank in ranks}) > 1:
        return False
    waits = {one for rank in ranks if (one := rank.place.waits_in)}
    shared = {one._replace(sizes="") if "all_to_all" in one.name else one for one in waits if not one.is_a_transfer}
    groups = [one.group for one in shared]
    return len(waits) > 1 and len(set(groups)) == len(groups) and "" not in groups


def _is_a_deadlock(ranks: Sequence[Rank]) -> bool:
    """Return whether each collective lacks a member of its group, so that no network could end any of them."""
    waits = [one for rank in ranks if (one := rank.place.waits_in)]
    present = Counter(one.group for one in waits)
    return all(not one.is_a_transfer and present[one.group] < (one.members or 0) for one in waits)


def _skipped_pass(ranks: Sequence[Rank]) -> tuple[int, str, str] | None:
    """A rank with fewer batches has not skipped one."""
    most = max(ranks, key=lambda rank: rank.passes)
    behind = [rank for rank in ranks if rank.passes < most.passes and 0 < most.batches <= rank.batches]
    if not behind or len({rank.place for rank in ranks}) < 2:
        return None
    first = behind[0]
    message = (
        f"{named(rank.number for rank in behind)} skipped a backward pass: it made {first.passes} for "
        f"{first.batches} batches, and rank {most.number} made {most.passes} for {most.batches}"
    )
    return first.number, message, "let all ranks skip a batch together, by an `all_reduce` of the condition"


def _forward_pass_alone(ranks: Sequence[Rank]) -> tuple[int, str, str] | None:
    """The others have made as many backward passes, and wait in a collective of the trainer's."""
    inside, others = ([rank for rank in ranks if rank.is_in_ddp is wanted] for wanted in (True, False))
    if not (inside and others) or len({rank.passes for rank in ranks}) > 1:
        return None
    message = (
        f"{named(rank.number for rank in inside)} called the DDP model alone, and waits in DDP's own "
        f"{inside[0].place.doing}, while the others wait in {others[0].place.doing}"
    )
    fix = f"to evaluate on one rank, call `model.module`; in training, {_SAME_CALLS}"
    return inside[0].number, message, fix


def _not_joined(standing: Standing, absent_nodes: Sequence[int]) -> tuple[int | None, str, str]:
    fix = "start every node, each with its own rank and the same master address, port and number of nodes"
    late = [rank for rank in standing.ranks if rank.place.awaits != "joining" and not rank.place.waits_in]
    if late:
        told = (
            f"{named(rank.number for rank in late)} has not reached the rendezvous: it is in {late[0].place.frames[0]}"
        )
        return late[0].number, told, "see why it is held up there"
    if absent_nodes:
        return (
            next(iter(standing.missing), None),
            f"{named(absent_nodes, 'node')} never joined the job, or has no record in this store",
            fix,
        )
    if standing.missing:
        return standing.missing[0], f"{named(standing.missing)} never joined the job", fix
    return None, "the rendezvous has not ended, so a rank likely cannot reach the master's port", fix


def _outside(stuck: Sequence[Rank], others_wait: bool) -> tuple[int, str, str | None]:
    """Those that are in no collective hold up the rest."""
    counts = Counter(rank.place for rank in stuck)
    first = min(stuck, key=lambda rank: (counts[rank.place], rank.number))
    who = named(rank.number for rank in stuck if rank.place == first.place)
    who, rest = f"{who} {'is' if counts[first.place] == 1 else 'are'}", ", while the others wait" * others_wait
    where = next(iter(first.place.frames), "an unknown place")
    if first.place.awaits != "loader":
        return first.number, f"{who} stuck in {where}{rest}", None
    worker = f", whose worker is stuck in {first.workers[0][0]}" if first.workers else ""
    return (
        first.number,
        f"{who} waiting for a DataLoader{worker}{rest}",
        "with `num_workers=0` the fault shows in the rank itself",
    )


def _odd_group(groups: list[list[Rank]]) -> list[Rank]:
    """The smallest; of equal ones, that which has gone furthest."""
    return min(groups, key=lambda group: (len(group), -(group[0].begun or 0), -_number_of(group[0]), group[0].number))


def _number_of(rank: Rank) -> int:
    return (rank.place.waits_in and rank.place.waits_in.number) or 0


def _mismatch(odd: list[Rank], groups: list[list[Rank]]) -> str:
    first, other = odd[0], next(group[0] for group in groups if group[0].place.waits_in != odd[0].place.waits_in)
    who = named(rank.number for rank in odd)
    told = f"the ranks wait in different collectives: {who} in {first.place.doing}, the others in {other.place.doing}"
    if first.place.doing == other.place.doing and first.place.waits_in and other.place.waits_in:
        a, b = first.place.waits_in, other.place.waits_in
        told += f", with the sizes {a.sizes} against {b.sizes}" if a.sizes != b.sizes else " of another group"
    if first.begun is not None and other.begun is not None and (more := first.begun - other.begun):
        count = "one step" if abs(more) == 1 else f"{abs(more)} steps"
        told += f". {who.capitalize()} ran {count} {'more' if more > 0 else 'fewer'} than the others"
    return told
