"""The place of each of the tape's values, chosen so that little has to be copied.

A slice or transpose is a view of its input. The parts of a join are placed inside the join, so that
computing them is all the joining there is. Likewise, what a loop saves is placed in its stack.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided

from tinygrad_rnn.compiler.native.places import (
    address,
    at_all_steps,
    at_step,
    has_adjacent_rows,
    moving,
    new_place,
    owner,
    part_of,
    reshaped,
    row_of,
    same_place,
    step_of,
)
from tinygrad_rnn.compiler.tape import ELEMENTWISE_OPS, Entry, Loop, Tape, carried, row, stacked
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops.essentials import _concat
from tinygrad_rnn.engine.ops.indexing import getitem
from tinygrad_rnn.engine.ops.shapes import _stack, along, broadcast_to, reshape, transpose

JOINS = (_concat, _stack)


def is_view(entry: Entry) -> bool:
    return entry.op in (reshape, transpose, broadcast_to, row) or (
        entry.op is getitem and len(entry.inputs) == 1
    )


def slots(join: Entry, place: Array) -> list[Array]:
    """The places of a join's parts inside its own."""
    axis = join.options["axis"] % place.ndim
    if join.op is _stack:
        return [part_of(place, along(axis, place.ndim, i)) for i in range(len(join.inputs))]
    found, start = [], 0
    for part in join.inputs:
        stop = start + part.shape[axis]
        found.append(part_of(place, along(axis, place.ndim, slice(start, stop))))
        start = stop
    return found


class StatePlaces(NamedTuple):
    """Where one part of a loop's state is before the first step, and after the last."""

    first: Array
    last: Array
    register: Array | None  # If there is one, each step starts by copying the state out of it.


class Layout:
    def __init__(
        self, tape: Tape, given: dict[Entry, Array], preferred: list[tuple[Entry, Array]]
    ) -> None:
        """`given` are the places of inputs. `preferred` ones are taken where they save a copy."""
        self.places = dict(given)
        self.states: dict[Entry, StatePlaces] = {}
        # For each loop, the places to which values of its body must be brought.
        self.destinations: dict[Loop, list[tuple[Entry, Array]]] = defaultdict(list)
        self._first_rows: dict[int, range] = {}  # By a stack's owner: the addresses of step 0.
        for entry, place in preferred:
            self._assign_place(entry, place, None)

        joins = [e for e in tape.entries if e.op in JOINS and len(e.sources) == len(e.inputs)]
        stacks = [entry for entry in tape.entries if entry.op is stacked]
        for entry in sorted(joins + stacks, key=_innermost_first)[::-1]:
            if entry.op is stacked:
                self._place_stack(entry)
            else:
                self._place_join(entry)

        unsaved = [x for x in tape.entries if x.op is carried and x not in self.states]
        in_place = [x for x in unsaved if x not in self.places and _is_read_first(x, tape)]
        for state in unsaved:
            self[state]  # It needs a place apart from the others' registers.
        for state in unsaved:
            if state in in_place:
                self._place_state(state, StatePlaces(self[state], self[state], None), self[state])
            else:
                register = new_place(state.shape, state.dtype)
                self._place_state(state, StatePlaces(register, register, register), register)

    def _place_state(self, state: Entry, places: StatePlaces, next_place: Array) -> None:
        assert state.loop and state.next
        self.states[state] = places
        self.destinations[state.loop].append((state.next, next_place))
        self._assign_place(state.next, next_place, state.loop)

    def _place_saved_state(self, state: Entry, place: Array) -> None:
        """A state that is saved at every step needs no register: a step writes the next row."""
        assert state.loop
        if state.loop.reverse:
            first, direction = state.loop.steps - 1, -1
        else:
            first, direction = 0, 1
        last = first + direction * state.loop.steps
        places = StatePlaces(at_step(place, first), at_step(place, last), None)
        self._place_state(state, places, moving(at_step(place, direction), step_of(place)))

    def _place_join(self, join: Entry) -> None:
        if join not in self.places and (span := self._span(join)) is not None:
            self.places[join] = span
            return
        for part, slot in zip(join.inputs, slots(join, self[join]), strict=True):
            self._assign_place(part, slot, join.loop)

    def _place_stack(self, stack: Entry) -> None:
        (x,) = stack.inputs
        if stack not in self.places and self._has_place(x) and step_of(self[x]):
            self.places[stack] = at_all_steps(self[x], stack.shape[0])
            return  # It is a part of another stack.
        place = row_of(self[stack])
        self._assign_place(x, place, x.loop)
        self.destinations[x.loop].append((x, place))

    def __getitem__(self, entry: Entry) -> Array:
        pending = [entry]
        while pending[-1] not in self.places and is_view(pending[-1]):
            pending.append(pending[-1].inputs[0])
        for x in reversed(pending):
            if x not in self.places:
                view = _view(x, self.places[x.inputs[0]]) if is_view(x) else None
                self.places[x] = self._new_place(x) if view is None else view
        return self.places[entry]

    def _new_place(self, entry: Entry) -> Array:
        """A stack gets a spare row at each end, where a state can lie after the last step."""
        if entry.op is not stacked:
            is_joined_matrix = entry.op is _concat and len(entry.shape) == 2
            return new_place(entry.shape, entry.dtype, padded=is_joined_matrix)
        steps, *shape = entry.shape
        place = new_place((steps + 2, *shape), entry.dtype, padded=True)[1:-1]
        start = address(place)
        self._first_rows[id(owner(place))] = range(start, start + place.strides[0])
        return place

    def _assign_place(self, entry: Entry, place: Array, loop: Loop | None) -> None:
        """Have `entry` computed at `place`, if it has no place yet and is in this loop."""
        if entry in self.places or entry.loop != loop or not entry.op:
            return
        if entry.dtype != place.dtype or not has_adjacent_rows(place):
            return
        if entry.op is reshape and (inner := reshaped(place, entry.inputs[0].shape)) is not None:
            self._assign_place(entry.inputs[0], inner, loop)
        if is_view(entry):
            return
        self.places[entry] = place
        if entry.op is stacked:
            self._assign_place(entry.inputs[0], row_of(place), entry.inputs[0].loop)
        elif entry.op is carried and address(place) in self._first_rows.get(id(owner(place)), ()):
            self._place_saved_state(entry, place)

    def _has_place(self, entry: Entry) -> bool:
        while entry.op is reshape and entry not in self.places:
            entry = entry.inputs[0]
        return entry in self.places or is_view(entry)

    def _span(self, join: Entry) -> Array | None:
        """The parts as one view, if they happen to lie side by side already."""
        if join.op is _stack or not join.size or not all(map(self._has_place, join.inputs)):
            return None
        parts = [self[part] for part in join.inputs]
        axis, strides = join.options["axis"], list(parts[0].strides)
        if parts[0].shape[axis] == 1 and len(parts) > 1:
            strides[axis] = address(parts[1]) - address(parts[0])
        span = moving(as_strided(parts[0], join.shape, strides), step_of(parts[0]))
        pairs = zip(parts, slots(join, span), strict=True)
        fits = all(part.dtype == join.dtype and same_place(part, slot) for part, slot in pairs)
        return span if fits and join not in self.places else None


def _is_read_first(state: Entry, tape: Tape) -> bool:
    """Whether a step has finished reading this part of the state when it writes the new value."""
    body = [entry for entry in tape.entries if entry.loop == state.loop]
    new = state.next
    while new and new.op is reshape:
        new = new.inputs[0]
    if not new or new not in body or new.op is carried or new.op in JOINS:
        return False
    written = body.index(new)
    for i, entry in enumerate(body):
        if entry.next is state:
            return False
        if state in entry.sources and (i > written or entry.op not in ELEMENTWISE_OPS):
            return False
    return True


def _innermost_first(entry: Entry) -> tuple[bool, int, int]:
    """The whole gets its place before its parts: joins outside loops, and then the rest by size."""
    if entry.op is not stacked:
        return not entry.loop, entry.size, 0
    (x,) = entry.inputs
    return False, x.size, 2 if x.op is carried else 1


def _view(entry: Entry, of: Array) -> Array | None:
    assert entry.op
    if entry.op is reshape:
        return reshaped(of, entry.shape)
    if entry.op is row:
        return row_of(of)
    if entry.op is getitem:
        view = part_of(of, entry.options["pattern"])
    else:
        view = entry.op.forward(of, **entry.options)
    return moving(view, step_of(of)) if owner(view) is owner(of) else None
