"""Order the entries so that chains are long, and seldom have to store and load a value."""

from __future__ import annotations

from tinygrad_rnn.compiler.ordering import after_their_inputs
from tinygrad_rnn.compiler.tape import ELEMENTWISE_OPS, Entry, Tape, Users


def order_for_fusing(tape: Tape) -> None:
    """A value that is computed just before its only reader stays in the processor's registers.

    That pays in a loop's body, and for a clipped gradient, which is stored and then read once.
    """
    users, effects, stored = tape.users(), set(tape.effects), set(tape.writes.values())
    ordered: list[Entry] = []
    for loop, entries in tape.sections():
        movable = set(entries) if loop else stored
        waiting = {x for x in entries if x in movable and x not in effects and _can_wait(x, users)}
        staying = [x for x in entries if x not in waiting]
        ordered = after_their_inputs(staying + entries, done=ordered)
    tape.entries = ordered


def _can_wait(entry: Entry, users: Users) -> bool:
    readers = users[entry] if entry.loop else list(filter(None, users[entry]))
    if entry.op not in ELEMENTWISE_OPS or len(readers) != 1:
        return False
    (reader,) = readers
    return reader is not None and reader.op in ELEMENTWISE_OPS and reader.shape == entry.shape
