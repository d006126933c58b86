"""The place of each of the tape's values, chosen so that little has to be copied.

A slice or transpose is a view of its input. The parts of a join are placed inside the join, so that
computing them is all the joining there is. Likewise a value that a loop saves is placed in its stack.
"""

from __future__ import annotations

from collections import defaultdict

from numpy.lib.stride_tricks import as_strided

from tinygrad_rnn.compiler.native.places import (
    address,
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
from tinygrad_rnn.compiler.tape import Entry, Loop, Tape, carried, final, row, stacked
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


class Layout:
    def __init__(
        self, tape: Tape, given: dict[Entry, Array], preferred: list[tuple[Entry, Array]]
    ) -> None:
        """`given` are the places of inputs. `preferred` ones are taken where they save a copy."""
        self.places = dict(given)
        states = [entry for entry in tape.entries if entry.op is carried]
        self.registers = {state: new_place(state.shape, state.dtype) for state in states}
        # For each loop, where values of its body must be put: in a stack, or in a register.
        self.destinations: dict[Loop, dict[Entry, list[Array]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for entry in tape.entries:
            if entry.op is final:
                self.places[entry] = self.registers[entry.inputs[0]]
        for entry, place in preferred:
            self._assign_place(entry, place, None)

        joins = [e for e in tape.entries if e.op in JOINS and len(e.sources) == len(e.inputs)]
        stacks = [entry for entry in tape.entries if entry.op is stacked]
        for entry in sorted(joins + stacks, key=_innermost_first)[::-1]:
            if entry.op is stacked:
                self._place_stack(entry)
            else:
                self._place_join(entry)

        for state in states:
            self[state]  # It needs a place apart from every register, since a step writes those.
        for state, register in self.registers.items():
            assert state.loop and state.next
            self._assign_place(state.next, register, state.loop)
            self.destinations[state.loop][state.next].append(register)

    def _place_join(self, join: Entry) -> None:
        if join not in self.places and (span := self._span(join)) is not None:
            self.places[join] = span
            return
        for part, slot in zip(join.inputs, slots(join, self[join]), strict=True):
            self._assign_place(part, slot, join.loop)

    def _place_stack(self, stack: Entry) -> None:
        (x,) = stack.inputs
        if stack not in self.places and self._has_place(x) and (step := step_of(self[x])):
            self.places[stack] = as_strided(self[x], stack.shape, (step, *self[x].strides))
            return  # It is a part of another stack.
        place = row_of(self[stack])
        self._assign_place(x, place, x.loop)
        self.destinations[x.loop][x].append(place)

    def __getitem__(self, entry: Entry) -> Array:
        pending = [entry]
        while pending[-1] not in self.places and is_view(pending[-1]):
            pending.append(pending[-1].inputs[0])
        for x in reversed(pending):
            if x not in self.places:
                view = _view(x, self.places[x.inputs[0]]) if is_view(x) else None
                if view is None:
                    view = new_place(x.shape, x.dtype, padded=_is_matrix_of_rows(x))
                self.places[x] = view
        return self.places[entry]

    def _assign_place(self, entry: Entry, place: Array, loop: Loop | None) -> None:
        """Have `entry` computed at `place`, if it has no place yet and is in this loop."""
        if (
            entry in self.places
            or entry.loop != loop
            or not entry.op
            or entry.dtype != place.dtype
            or not has_adjacent_rows(place)
        ):
            return
        if not is_view(entry):
            self.places[entry] = place
        elif entry.op is reshape and (inner := reshaped(place, entry.inputs[0].shape)) is not None:
            self._assign_place(entry.inputs[0], inner, loop)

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


def _innermost_first(entry: Entry) -> tuple[bool, int, bool]:
    """The whole gets its place before its parts: joins outside loops, and then the rest by size."""
    if entry.op is stacked:
        return False, entry.inputs[0].size, True
    return not entry.loop, entry.size, False


def _is_matrix_of_rows(entry: Entry) -> bool:
    """Whether it is likely to be an operand of a product."""
    return entry.op is stacked or (entry.op is _concat and len(entry.shape) == 2)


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
