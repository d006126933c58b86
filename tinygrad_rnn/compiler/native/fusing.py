"""Order a loop's body so that its chains have few links. The loop runs each link at every step."""

from __future__ import annotations

from tinygrad_rnn.compiler.ordering import after_their_inputs
from tinygrad_rnn.compiler.tape import ELEMENTWISE_OPS, Entry, Tape, Users


def order_for_fusing(tape: Tape) -> None:
    """A value that is computed just before its only reader stays in the processor's registers."""
    users, effects = tape.users(), set(tape.effects)
    ordered: list[Entry] = []
    for loop, entries in tape.sections():
        if loop:
            fixed = [x for x in entries if x in effects or not _can_wait(x, users)]
            entries = after_their_inputs(fixed, within=loop)
        ordered += entries
    tape.entries = ordered


def _can_wait(entry: Entry, users: Users) -> bool:
    if entry.op not in ELEMENTWISE_OPS or len(users[entry]) != 1:
        return False
    (reader,) = users[entry]
    return reader is not None and reader.op in ELEMENTWISE_OPS and reader.shape == entry.shape
