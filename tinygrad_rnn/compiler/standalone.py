"""One tape that serves every call of a printed program.

`jit` keeps one tape for starting a gradient and another for adding to it. A printed program has
only one, so there a gradient that is `None` is held as zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.call import Call
from tinygrad_rnn.compiler.captured import CapturedState
from tinygrad_rnn.compiler.external import collector_paused
from tinygrad_rnn.compiler.randomness import Draws
from tinygrad_rnn.compiler.style import SHORTENED, CannotLoop, Style
from tinygrad_rnn.compiler.tape import Entry, Tape
from tinygrad_rnn.compiler.verifying import same_outcome, verified_recording
from tinygrad_rnn.engine.details.updates import store, stored_grad
from tinygrad_rnn.engine.graph import Array, Value
from tinygrad_rnn.engine.tensor import Tensor


def standalone_tape(f: Callable[..., Any], call: Call) -> Tape:
    tape = _verified(f, call)
    started = [x for x in tape.found_without_grad if (x, "grad") in tape.writes]
    cleared = [x for x in tape.left_without_grad if (x, "grad") in tape.reads]
    if not started and not cleared:
        return tape  # Each call leaves the gradients as present or absent as it found them.

    both = started + cleared
    zeros = [np.zeros(x.shape, x.dtype) for x in both]
    with _finding_grads(both, [None] * len(both)):
        from_none = _outcome(f, call)
    with _finding_grads(both, zeros):
        from_zeros = _outcome(f, call)
    if not same_outcome(from_none, from_zeros):
        raise RuntimeError(
            "this function does one thing while a gradient is None and another once it is set, "
            "and one program cannot do both. Clear the gradients at the function's start."
        )
    with _finding_grads(started, zeros[: len(started)]):
        tape = _verified(f, call)
    for tensor in cleared:
        entry = Entry(None, (), {}, tensor.shape, tensor.dtype)
        entry.become_zeros()
        tape.writes[tensor, "grad"] = entry
    return tape


def _verified(f: Callable[..., Any], call: Call) -> Tape:
    before = CapturedState(f, call.fixed, {})
    with collector_paused():
        verified = verified_recording(f, call, {}, before, Style(loops=True, named=True))
    return verified.tape


def _outcome(f: Callable[..., Any], call: Call) -> list[Value]:
    with Draws(CapturedState(f, call.fixed, {})):
        with suppress(CannotLoop):
            return call.outcome(f, SHORTENED)
        return call.outcome(f, Style())


@contextmanager
def _finding_grads(tensors: Sequence[Tensor], grads: Sequence[Array | None]) -> Iterator[None]:
    """Inside the block, these tensors have these gradients."""
    real_grads = [stored_grad(tensor) for tensor in tensors]
    try:
        store(differentiated=tensors, grads=grads)
        yield
    finally:
        store(differentiated=tensors, grads=real_grads)
