"""Drop dead and repeated work. Every other pass ends with this one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.ordering import after_their_inputs
from tinygrad_rnn.compiler.tape import (
    Entry,
    Tape,
    carried,
    contents,
    distinct_part,
    final,
    needed_for,
    row,
    stacked,
)
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.elementwise import add, astype, divide, identity
from tinygrad_rnn.engine.ops.essentials import hadamard
from tinygrad_rnn.engine.ops.indexing import getitem
from tinygrad_rnn.engine.ops.shapes import broadcast_to, reshape, transpose
from tinygrad_rnn.engine.primitive import Primitive


def simplify(tape: Tape) -> None:
    """Drop dead and repeated work, and list the entries that a pass has made."""
    roots = [*tape.outputs, *tape.effects]
    effects = set(tape.effects)
    replaced: dict[Entry, Entry] = {}
    computed: dict[Any, Entry] = {}
    ordered = after_their_inputs([*tape.entries, *roots])
    for entry in ordered:
        if not replaced.keys().isdisjoint(entry.inputs):
            entry.inputs = tuple([replaced.get(x, x) for x in entry.inputs])
        entry.find_loop()
        if entry in effects or not (entry.op or entry.constant):
            continue
        same = _shortcut(entry) or entry
        if same is entry and entry.op is not carried:  # States that start alike may not stay so.
            same = computed.setdefault(fingerprint(entry), entry)
        if same is not entry:
            replaced[entry] = same
            same.name = same.name or entry.name
    tape.results = [replaced.get(x, x) for x in tape.results]
    tape.writes = {key: replaced.get(x, x) for key, x in tape.writes.items()}
    for entry in ordered:
        if entry.next:
            entry.next = replaced.get(entry.next, entry.next)
    tape.entries = ordered
    drop_dead(tape)


def drop_dead(tape: Tape) -> None:
    live = needed_for([*tape.outputs, *tape.effects])
    tape.entries = [entry for entry in tape.entries if entry in live]


def fingerprint(entry: Entry) -> tuple[Any, ...]:
    """Equal for entries that compute the same thing. As text, 1 and 1.0 stay apart."""
    if entry.constant:
        return contents(entry.example)
    inputs = [x if type(x) is Entry else repr(x) for x in entry.inputs]
    return entry.op, repr(entry.options) if entry.options else "", *inputs


def _shortcut(entry: Entry) -> Entry | None:
    """An earlier entry that has the same value as `entry`, if a rule finds one."""
    rule = _SHORTCUTS.get(entry.op)
    if not rule or type(entry.inputs[0]) is not Entry:
        return None
    same = rule(entry)
    if type(same) is Entry and (same.shape, same.dtype) == (entry.shape, entry.dtype):
        return same
    return None


# Each of these gives the value that an entry repeats, provided that the shape and dtype match.


def _first_input(entry: Entry) -> Value:
    return entry.inputs[0]


def _before_reshaping(entry: Entry) -> Value:
    if entry.inputs[0].op is reshape:  # Of two reshapes, only the last matters.
        entry.inputs = entry.inputs[0].inputs
    return entry.inputs[0]


def _transposed_twice(entry: Entry) -> Value:
    (x,) = entry.inputs
    return x.inputs[0] if entry.is_transpose and x.is_transpose else None


def _multiplied_by_one(entry: Entry) -> Value:
    g, x = entry.inputs  # A reverse pass starts from g = 1.
    return x if g.constant and np.all(distinct_part(g.example) == 1) else None


def _divided_by_one(entry: Entry) -> Value:
    x, count = entry.inputs  # This is the mean of one number.
    return x if count == 1 else None


def _added_to_zero(entry: Entry) -> Value:
    for x, other in (entry.inputs, reversed(entry.inputs)):
        if type(x) is Entry and x.is_zeros:
            return other
    return None


def _whole_slice(entry: Entry) -> Value:
    is_whole = all(part in (slice(None), ...) for part in entry.options["pattern"])
    return entry.inputs[0] if is_whole else None


def _passed_along(entry: Entry) -> Value:
    """A part of a state that no step changes, such as a weight, is its first value throughout."""
    return entry.inputs[0] if entry.next is entry else None


def _last_of_unchanged(entry: Entry) -> Value:
    return None if entry.inputs[0].loop else entry.inputs[0]


def _row_of_repeats(entry: Entry) -> Value:
    (sequence,) = entry.inputs
    return sequence.inputs[0] if sequence.op is broadcast_to else None


def _stacked_rows(entry: Entry) -> Value:
    """The rows of a sequence, stacked, are the sequence."""
    (x,) = entry.inputs
    if not x.loop:  # It is the same at every step.
        entry.op, entry.options = broadcast_to, {"shape": entry.shape}
    return x.inputs[0] if x.op is row else None


_SHORTCUTS: dict[Primitive | None, Callable[[Entry], Value]] = {
    identity: _first_input,
    astype: _first_input,
    broadcast_to: _first_input,
    reshape: _before_reshaping,
    transpose: _transposed_twice,
    hadamard: _multiplied_by_one,
    divide: _divided_by_one,
    add: _added_to_zero,
    getitem: _whole_slice,
    carried: _passed_along,
    final: _last_of_unchanged,
    row: _row_of_repeats,
    stacked: _stacked_rows,
}
