"""Run a function once and write down every op. The run leaves no trace on any Tensor."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.recorder import ArgumentIsChanged, Recorder
from tinygrad_rnn.compiler.style import CannotLoop, Style
from tinygrad_rnn.compiler.tape import ReversePass, Tape
from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.details.guards import check_leaves_are_unchanged
from tinygrad_rnn.engine.details.messages import describe
from tinygrad_rnn.engine.graph import Value, history
from tinygrad_rnn.engine.reverse import backpropagate
from tinygrad_rnn.engine.tensor import Tensor, seed_for
from tinygrad_rnn.engine.trees import Tree, leaves

Function = Callable[..., Any]


def record(f: Function, arrays: Sequence[Value], style: Style | None = None) -> Tape:
    """The tape of `f`, called with a Tensor for each array.

    >>> [entry.op for entry in record(tg.tanh, [np.ones(2)]).entries]
    [None, <op tanh>]
    """
    style = style or Style()
    with _recording(style) as recorder:
        returned = f(*[recorder.argument(array) for array in arrays])
        tape = recorder.finish(returned)
        if style.differentiable and not recorder.called_backward:
            tape.reverse_pass = _record_reverse_pass(recorder, returned)
    return tape


def outcome(f: Function, arrays: Sequence[Value], style: Style) -> list[Value]:
    """The values that `f` returns and writes while it is recorded."""
    with _recording(style) as recorder:
        returned = f(*[recorder.argument(array) for array in arrays])
        recorder.finish(returned)
        return recorder.outcome(returned)


@contextmanager
def _recording(style: Style) -> Iterator[Recorder]:
    recorder = Recorder(style)
    try:
        with modes.using(recorder=recorder), np.errstate():
            yield recorder
    except ArgumentIsChanged:
        raise
    except Exception as error:
        if not recorder.loops.were_tried:
            raise
        # After a loop the values are only examples, so they may be the cause of any error.
        first = [*recorder.refusals, error][0]
        raise CannotLoop(str(first), isinstance(first, CannotLoop) and first.last_step) from error
    finally:
        recorder.close()


def _record_reverse_pass(recorder: Recorder, returned: Tree) -> ReversePass | None:
    """Record how the gradients of the results become those of the function's inputs."""
    results = [x for x in leaves(returned) if isinstance(x, Tensor | np.ndarray)]
    outputs = {i: x for i, x in enumerate(results) if isinstance(x, Tensor) and x.requires_grad}
    if not outputs or not modes.current.get().building_graph:
        return None
    found = ReversePass(recorder.tape, {i: x.name for i, x in outputs.items()})

    # With the seeds as its weights, this sum has the gradient that a backward pass would find.
    seeds = [recorder.argument(np.ones(x.shape, x.dtype)) for x in outputs.values()]
    with np.errstate(all="ignore"):
        terms = [(x * seed).sum() for x, seed in zip(outputs.values(), seeds, strict=True)]
        total = reduce(operator.add, terms)
        nodes = history(total, needing_grad=True)
        try:
            check_leaves_are_unchanged(nodes)
            gradients = backpropagate(total, seed_for(total), nodes=nodes)
        except Exception as error:  # The plain call would raise it only in `backward()`.
            if recorder.loops.were_tried:
                raise
            found.error = error.with_traceback(None)
            gradients = {}

    for node in nodes:
        if node.serial < recorder.start or node in recorder.tensor_arguments:
            gradient = gradients.get(node)
            found.inputs.append(recorder.tensor_arguments.get(node, node))
            found.gradients.append(None if gradient is None else recorder.entry_of(gradient))
        elif node.op is None and any(node is x for x in outputs.values()):
            raise TypeError(
                f"tg.jit cannot return {describe(node)}, a leaf that the function makes. Make it "
                "beforehand and pass it in, or return its `.grad`."
            )

    # Each output is used once by its own term of the sum.
    uses = Counter(id(x) for node in nodes for x in node.inputs)
    found.used_inside = {
        i for i, x in outputs.items() if uses[id(x)] > 1 or x in recorder.loops.last_states
    }
    for i, x in outputs.items():
        if x.serial < recorder.start or x in recorder.given_as:
            found.unchanged[i] = recorder.given_as.get(x, x)
    return found
