"""The order in which entries run: each after its inputs, and a loop's body in one piece."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import TypeVar

from tinygrad_rnn.compiler.tape import Entry, Loop, Tape

Unit = TypeVar("Unit")


def after_their_inputs(entries: Sequence[Entry], done: Sequence[Entry] = ()) -> list[Entry]:
    """These entries in their order, with whatever one of them needs moved in front of it.

    The entries that are `done` stay at the start.
    """
    ordered = dict.fromkeys(done)
    pending = list(reversed(entries))
    while pending:
        entry = pending[-1]
        for x in reversed(entry.inputs):
            if type(x) is Entry and x not in ordered:
                pending.append(x)
        if pending[-1] is entry:  # It needs nothing more.
            ordered[pending.pop()] = None
    return list(ordered)


def put_in_running_order(tape: Tape) -> None:
    """Where there is a choice, what was recorded first runs first."""
    members: dict[Entry | Loop, list[Entry]] = defaultdict(list)
    for entry in tape.entries:
        members[entry.loop or entry].append(entry)

    # A loop is one unit, which waits for all that its body reads.
    waits_for: dict[Entry | Loop, list[Entry | Loop]] = {}
    for unit, entries in members.items():
        waits_for[unit] = [x.loop or x for entry in entries for x in entry.needs]
        if isinstance(unit, Loop):
            waits_for[unit] = [x for x in waits_for[unit] if x != unit]
            inside = {entry: [x for x in entry.sources if x.loop] for entry in entries}
            members[unit] = _sorted(inside, {entry: entry.position for entry in entries})
    units = _sorted(waits_for, {unit: entries[0].position for unit, entries in members.items()})
    tape.entries = [entry for unit in units for entry in members[unit]]


def _sorted(waits_for: dict[Unit, list[Unit]], position: dict[Unit, int]) -> list[Unit]:
    """Kahn's topological sort: take the first of the units that are waiting for nothing."""
    users: dict[Unit, list[Unit]] = {unit: [] for unit in waits_for}
    for unit, sources in waits_for.items():
        for source in sources:
            users[source].append(unit)
    waiting = {unit: len(sources) for unit, sources in waits_for.items()}
    ties = count()
    ready = sorted((position[unit], next(ties), unit) for unit in waiting if not waiting[unit])
    ordered = []
    while ready:
        unit = heapq.heappop(ready)[2]
        ordered.append(unit)
        for user in users[unit]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, (position[user], next(ties), user))
    assert len(ordered) == len(waits_for), "a pass has made a cycle"
    return ordered
