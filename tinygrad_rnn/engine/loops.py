"""`scan`: the loop over time that every recurrent network contains.

It is an ordinary Python loop, and leaves the same graph as one that is written by hand. It has a
name so that the compiler can tell that every step does the same, and record just one of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.details.messages import describe
from tinygrad_rnn.engine.details.steps import latest_step
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.shapes import stack
from tinygrad_rnn.engine.tensor import as_tensor
from tinygrad_rnn.engine.trees import (
    Tree,
    leaves,
    leaves_with_paths,
    map_leaves,
    number_lists_as_arrays,
    with_leaves,
)

Body: TypeAlias = Callable[[Tree, Tree], tuple[Tree, Tree]]


def scan(f: Body, state: Tree, xs: Tree, *, reverse: bool = False) -> tuple[Tree, Tree]:
    """Run `state, y = f(state, x)` for each `x` along the first axis of `xs`.

    It returns the last state, and all the `y` stacked along a new first axis.

    >>> tg.scan(lambda total, x: (total + x, total + x), 0.0, [1.0, 2.0, 3.0])[1]
    array([1., 3., 6.])

    The state, `xs` and `y` may be tuples, lists and dicts of values, and a part may be `None`.
    With `reverse=True` the last `x` comes first, and each `y` still stands at the place of its `x`.
    """
    state, xs = number_lists_as_arrays(state), number_lists_as_arrays(xs)
    steps = step_numbers(_length(xs), state)
    state, ys = loop(f, state, xs, steps, reverse=reverse)
    return state, map_leaves(stacked, ys)


def loop(
    f: Body, state: Tree, xs: Tree, steps: Sequence[int], *, reverse: bool = False
) -> tuple[Tree, Tree]:
    """`scan` with the given step numbers. Its outputs may be `Unstacked`, and so may its inputs."""
    times = range(len(steps))
    if reverse:
        times = times[::-1]
    if recorder := _recorder_of_loops():
        return recorder.scan(f, state, map_leaves(stacked, xs), steps, times)
    return unrolled(f, state, xs, steps, times)


def unrolled(
    f: Body, state: Tree, xs: Tree, steps: Sequence[int], times: Iterable[int]
) -> tuple[Tree, Tree]:
    """The loop itself, over these positions of `xs`."""
    ys = {}
    for t in times:
        with modes.step(steps[t]):
            state, ys[t] = checked_pair(f(state, at_time(xs, t)))
    return state, by_part([ys[t] for t in sorted(ys)], Unstacked)


def step_numbers(count: int, state: Tree) -> Sequence[int]:
    """The numbers go on from the latest step behind the state, unless a `tg.step` encloses them."""
    enclosing = modes.current.get().step
    if enclosing is not None:
        return [enclosing] * count
    first = latest_step(leaves(state)) + 1
    return range(first, first + count)


def at_time(xs: Tree, t: Value) -> Tree:
    return map_leaves(lambda sequence: None if sequence is None else sequence[t], xs)


def by_part(ys: Sequence[Tree], join: Callable[[Sequence[Value]], Value]) -> Tree:
    """One tree from several of the same structure, with `join` applied to each part's values."""
    structures = {tuple((path, x is None) for path, x in leaves_with_paths(y)) for y in ys}
    if len(structures) > 1:
        raise ValueError(
            "scan's function must return a y with the same parts, in the same order, at every step"
        )
    parts = zip(*map(leaves, ys), strict=True)
    return with_leaves(ys[0], [None if values[0] is None else join(values) for values in parts])


def checked_pair(returned: Tree) -> tuple[Tree, Tree]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(
            "scan's function must return a pair, (state, y). If there is no output for each step, "
            "return (state, None)."
        )
    return returned[0], returned[1]


def _length(xs: Tree) -> int:
    sequences = [x for x in leaves(xs) if x is not None]
    lengths = {np.shape(x)[:1] for x in sequences}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shown = ", ".join(map(describe, sequences[:4])) or "nothing"
        raise ValueError(
            f"scan runs along the first axis of every part of xs, so those need one length of at "
            f"least 1, but it got {shown}. Join a list of steps with tg.stack. For T steps with no "
            "input, pass np.arange(T)."
        )
    return len(sequences[0])


# Layers pass their outputs on step by step. Were they stacked in between, every step of the upper
# layer would seem, in a picture, to depend on every step of the lower one.


class Unstacked:
    """A sequence as one value for each time step."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.values = list(values)

    def __getitem__(self, t: int) -> Value:
        return self.values[t]


def stacked(sequence: Value) -> Value:
    return stack(sequence.values) if isinstance(sequence, Unstacked) else sequence


def at_each_step(f: Callable[[Tree], Value], xs: Tree, steps: Sequence[int]) -> Value:
    """The sequence of `f(x)`. As `f` must treat all steps alike, the compiler applies it once."""
    if _recorder_of_loops():
        return as_tensor(f(map_leaves(stacked, xs)))
    _, ys = unrolled(lambda _, x: (None, f(x)), None, xs, steps, range(len(steps)))
    return ys


def _recorder_of_loops() -> modes.Recorder | None:
    recorder = modes.current.get().recorder
    return recorder if recorder and recorder.keeps_loops else None
