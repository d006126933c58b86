"""Take out of a recorded reverse pass what the plain call skips when some results are not used.

The pass was recorded with a seed for every result. Seeds of 0 would not do, since 0 · ∞ is NaN.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tinygrad_rnn.compiler.ordering import put_in_running_order
from tinygrad_rnn.compiler.tape import Entry, Loop, Tape, carried, final, repeated_zero, row
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops.elementwise import where


def leave_out(unused_seeds: set[Entry], tape: Tape) -> set[Entry]:
    """Make zeros of the entries that depend on these seeds and on no other, and return them.

    In a loop that may hold at some steps only, and then the entry is zeros at those steps.
    """
    ordered = replace(tape)  # A copy, since the caller finds entries by their index in `tape`.
    put_in_running_order(ordered)
    unused = Dependence(unused_seeds, ordered)
    used = Dependence(set(tape.arguments) - unused_seeds, ordered)

    absent = unused.at_any_time() - used.at_any_time()
    for entry in absent:
        entry.become_zeros()

    depend_on_both = unused.entries & used.entries
    for entry in ordered.entries:
        # A part of the state needs no mask: it is zeros if its value at the step before was.
        if entry in depend_on_both and entry.loop and entry.op is not carried:
            steps = used.steps_of(entry, entry.loop)
            if not steps.all():
                tape.entries += _keep_only_at(steps, entry, entry.loop)
    return absent


class Dependence:
    """The entries that depend on some seeds, and in a loop the steps at which they do."""

    def __init__(self, seeds: set[Entry], tape: Tape) -> None:
        self.entries = set(seeds)  # Of a loop's body, those that depend on them at some step.
        self._last_states: set[Entry] = set()  # The parts of states that do after the last step.
        self._by_step: dict[Loop, list[set[Entry]]] = {}  # In running order. The last one repeats.
        for loop, entries in tape.sections():
            if loop:
                self._follow_loop(loop, entries)
                continue
            for entry in entries:
                dependent = self._last_states if entry.op is final else self.entries
                if not dependent.isdisjoint(entry.sources):
                    self.entries.add(entry)

    def _follow_loop(self, loop: Loop, body: list[Entry]) -> None:
        before = set(self.entries)
        # A step that was only tried leaves `carried` entries too, but they have no `next`.
        parts = [entry for entry in body if entry.next]
        states = {part for part in parts if part.inputs[0] in before}
        self._by_step[loop] = []
        for _ in range(loop.steps):
            now = before | states
            for entry in body:
                if entry.op is not carried and not now.isdisjoint(entry.sources):
                    now.add(entry)
            self._by_step[loop].append(now.intersection(body))
            self.entries |= now
            next_states = {part for part in parts if part.next in now}
            if next_states == states:
                break  # All further steps are like this one.
            states = next_states
        self._last_states |= states

    def at_any_time(self) -> set[Entry]:
        return self.entries | self._last_states

    def steps_of(self, entry: Entry, loop: Loop) -> Array:
        """For each time step, whether this entry of the loop's body depends on the seeds."""
        depends = [entry in entries for entries in self._by_step[loop]]
        depends += [depends[-1]] * (loop.steps - len(depends))
        if loop.reverse:
            depends.reverse()
        return np.array(depends)


def _keep_only_at(steps: Array, entry: Entry, loop: Loop) -> list[Entry]:
    """Turn the entry into `where(steps[t], its value, 0)`. Returns the new entries."""
    mask = Entry(None, (), {}, steps.shape, steps.dtype, steps, constant=True)
    zero = Entry(None, (), {}, (), entry.dtype, repeated_zero((), entry.dtype), constant=True)
    at_this_step = mask.beside(row, [mask], (), loop=loop)
    at_this_step.position, at_this_step.backward = entry.position, True
    value = replace(entry)
    entry.op, entry.inputs, entry.options = where, (at_this_step, value, zero), {}
    return [mask, zero, at_this_step, value]
