"""Find the backward rules that the machine has as single links."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_rnn.compiler.native.instructions import RULES
from tinygrad_rnn.compiler.recording import record
from tinygrad_rnn.compiler.tape import Entry, Tape
from tinygrad_rnn.compiler.tidying import tidy


def use_whole_rules(tape: Tape) -> None:
    for whole in RULES.values():
        pattern = record(whole.forward, [np.zeros(1), np.zeros(1)])
        for entry in tape.entries:
            bound: dict[Entry, Entry] = {}
            if entry.backward and _matches(pattern.results[0], entry, bound):
                inputs = tuple(bound[argument] for argument in pattern.arguments)
                if all(x.dtype == entry.dtype for x in inputs):
                    entry.op, entry.inputs = whole, inputs
    tidy(tape)


def _matches(pattern: Any, found: Any, bound: dict[Entry, Entry]) -> bool:
    if type(pattern) is not Entry or type(found) is not Entry:
        return bool(pattern == found)
    if not pattern.op:
        return bound.setdefault(pattern, found) is found
    pairs = zip(pattern.inputs, found.inputs, strict=True)
    return pattern.op is found.op and all(_matches(p, f, bound) for p, f in pairs)
