"""Whether to record once more. If tapes are seldom used again, the plain call is quicker.

Time is estimated from the tape and never measured, so a program takes the same course in every
run. Its unit is the time that one small op takes in a plain call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.compiler.call import Call
from tinygrad_rnn.compiler.captured import CapturedState
from tinygrad_rnn.compiler.tape import Tape
from tinygrad_rnn.engine.details.draws import restore, state_of
from tinygrad_rnn.engine.details.updates import store, stored_grad, stored_value
from tinygrad_rnn.engine.graph import value_of
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import Tree, leaves, with_leaves

_ENTRY = 20  # The time to record and compile one entry. Verifying it takes as long again.
_ELEMENTS_IN_ONE_UNIT = 4000  # The arithmetic on this many takes one unit.
_BYTES_PER_ENTRY = 200
_FREE_RECORDINGS = 3  # These are made whatever they cost, as for training and for evaluating.
_FIRST_BALANCE = 60_000  # About a quarter of a second.
_SHARE_FOR_RECORDING = 0.25  # Of the time of plain calls, this much may be spent on top.


class Cost(NamedTuple):
    recording: float
    plain_call: float
    saved_by_replay: float
    bytes: int  # Of the compiled tape. The memory that it computes in is shared.


def cost_of(tape: Tape, *, verified: bool) -> Cost:
    ops = elements = constants = 0
    for entry in tape.entries:
        if entry.constant:
            constants += entry.size * entry.dtype.itemsize
        elif entry.op:
            steps = entry.loop.steps if entry.loop else 1
            ops += steps
            elements += steps * entry.size
    arithmetic = elements / _ELEMENTS_IN_ONE_UNIT
    once = _ENTRY * len(tape.entries) + arithmetic
    return Cost(
        recording=2 * once if verified else once,
        plain_call=ops + arithmetic,
        saved_by_replay=ops + arithmetic / 2,
        bytes=_BYTES_PER_ENTRY * len(tape.entries) + constants,
    )


class Budget:
    """Replays earn the time that they save, and recordings spend it."""

    def __init__(self) -> None:
        self.balance: float = _FIRST_BALANCE
        self.recordings = 0

    def is_spent(self) -> bool:
        return self.recordings >= _FREE_RECORDINGS and self.balance <= 0

    def count_recording(self, cost: Cost) -> None:
        self.recordings += 1
        self.balance = max(self.balance, 0) - cost.recording

    def count_plain_call(self, cost: Cost) -> None:
        self.balance += _SHARE_FOR_RECORDING * cost.plain_call


def plain_call(f: Callable[..., Any], call: Call, captured: CapturedState, like: Tree) -> Tree:
    """Call `f` itself, but undo its writes if it fails, and return arrays where a replay would.

    `like` is what a recording of it returned, with `...` for each array.
    """
    tensors = [*captured.tensors, *(x for x in call.values if isinstance(x, Tensor))]
    values, grads = list(map(stored_value, tensors)), list(map(stored_grad, tensors))
    states = list(map(state_of, captured.generators))
    try:
        returned = f(*call.args, **call.keywords)
    except BaseException:
        changed = {
            x: old for x, old in zip(tensors, values, strict=True) if stored_value(x) is not old
        }
        store(list(changed), list(changed.values()), tensors, grads)
        for generator, state in zip(captured.generators, states, strict=True):
            restore(generator, state)
        raise

    results, recorded = leaves(returned), leaves(like)
    grads_now = map(stored_grad, tensors)
    called_backward = any(
        new is not None and new is not old for new, old in zip(grads_now, grads, strict=True)
    )
    for i, x in enumerate(results):
        if isinstance(x, Tensor) and x.requires_grad and not called_backward:
            continue
        was_computed = len(recorded) == len(results) and recorded[i] is ...
        if isinstance(x, Tensor | np.ndarray) or (was_computed and np.isscalar(x)):
            results[i] = np.array(value_of(x))
    return with_leaves(returned, results)
