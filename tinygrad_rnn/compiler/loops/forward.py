"""Recording a `scan`: find the steps that are all alike, and put them on the tape as one loop.

Only two or three steps are computed. So from here on the recording's values are examples with the
right shapes, and not the call's true values. An error that they cause leads to unrolling.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_rnn.compiler.captured import PLAIN_ARRAYS, TYPE_TESTS, CapturedState
from tinygrad_rnn.compiler.loops.backward import ReverseLoop
from tinygrad_rnn.compiler.loops.steps import Step, like, on_tape, varies
from tinygrad_rnn.compiler.randomness import Draws
from tinygrad_rnn.compiler.stand_ins import ArrayStandIn
from tinygrad_rnn.compiler.tape import Entry, final, is_built_in, row, stacked
from tinygrad_rnn.engine import loops, modes
from tinygrad_rnn.engine.graph import Value, value_of
from tinygrad_rnn.engine.loops import Body
from tinygrad_rnn.engine.ops.essentials import concat
from tinygrad_rnn.engine.ops.logic import random_like
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import Tree, leaves, map_leaves, with_leaves

if TYPE_CHECKING:
    from tinygrad_rnn.compiler.recorder import Recorder

_MAX_FIRST_STEPS = 3  # This many may differ from the rest, as one that starts a state does.
_MAX_TRIED_STEPS = 8  # By then it must be settled which parts of the state need a gradient.
_SHORTENED_STEPS = 4


def record_scan(
    recorder: Recorder, f: Body, state: Tree, xs: Tree, steps: Sequence[int], times: range
) -> tuple[Tree, Tree]:
    """What `scan` returns. The steps before and after the loop are on the tape one by one."""
    if recorder.style.shortened:
        return _shortened(f, state, xs, steps, times)
    pieces = []  # Of `ys`, in the order of running.

    def run_plainly(state: Tree, some: range) -> Tree:
        if some:
            state, ys = loops.unrolled(f, state, xs, steps, some)
            pieces.append(map_leaves(loops.stacked, ys))
        return state

    # `done` counts the steps that have been run. Where no loop is found, all are run plainly.
    done, end = 0, len(times) - recorder.style.last_steps_apart
    while done <= _MAX_FIRST_STEPS and end - done >= 2:
        looped = times[done:end]
        if body := _steady_step(recorder, f, state, xs, steps, looped):
            state, ys = _as_loop(recorder, body, state, _only(xs, looped, steps), steps[looped[-1]])
            pieces.append(ys)
            done = end
        else:
            state = run_plainly(state, looped[:1])
            done += 1
    state = run_plainly(state, times[done:])

    if len(pieces) == 1:
        return state, pieces[0]
    if times.step < 0:
        pieces.reverse()
    return state, loops.by_part(pieces, concat)


def _only(xs: Tree, times: range, steps: Sequence[int]) -> Tree:
    """The part of the sequences that these times cover."""
    if len(times) == len(steps):
        return xs
    return loops.at_time(xs, slice(min(times), max(times) + 1))


def _shortened(
    f: Body, state: Tree, xs: Tree, steps: Sequence[int], times: range
) -> tuple[Tree, Tree]:
    """The first steps as the plain call runs them, with their outputs repeated to fill `ys`."""
    state, ys = loops.unrolled(f, state, xs, steps, times[:_SHORTENED_STEPS])
    repeating = np.arange(len(times)) % _SHORTENED_STEPS
    return state, loops.at_time(map_leaves(loops.stacked, ys), repeating)


def _steady_step(
    recorder: Recorder, f: Body, state: Tree, xs: Tree, steps: Sequence[int], times: range
) -> Step | None:
    """A step that can take the place of all these, or None if the first of them differs."""
    if any(isinstance(x, np.ndarray) and type(x) not in PLAIN_ARRAYS for x in leaves((state, xs))):
        recorder.loops.give_up("it is given a subclass of NumPy's array")
    if not all(varies(x) for x in leaves(xs) if x is not None):
        recorder.loops.give_up("its inputs are Python values, and not an array")
    fixed_parts = [part for part in leaves(state) if not varies(part)]
    before = CapturedState(f, fixed_parts, {})
    tried: list[Step] = []
    steady = None
    with Draws(before) as draws:
        for t in times[:_MAX_TRIED_STEPS]:
            step = Step(recorder, f, state, loops.at_time(xs, t), steps[t], times)
            tried.append(step)
            if len(tried) > 1 and not step.repeats(tried[-2]):
                break
            if len(tried) > 1 and step.is_steady():
                steady = step
                break
            state = step.new_state

    # A loop runs no Python, so the body must do nothing that is not on the tape.
    effects = [effect for step in tried for effect in step.effects]
    if any(x.op and not x.op.pure and not is_built_in(x.op) for x in effects):
        recorder.loops.give_up("its body has an op that is not pure")
    if before.all_iterators or CapturedState(f, fixed_parts, {}).found != before.found:
        recorder.loops.give_up("its body changes a Python value")
    if not draws.are_those_of(effects):
        recorder.loops.give_up("its body draws random numbers in Python")
    given = tried[0].old_parts + tried[0].inputs
    if _may_test_for_tensors(before) and any(x.stands_for_array for x in given):
        recorder.loops.give_up("its body may tell an array from its stand-in")
    return steady


def _may_test_for_tensors(captured: CapturedState) -> bool:
    """A stand-in answers `isinstance` as its array would, unless it is asked about `Tensor`."""
    tests = captured.names & TYPE_TESTS
    if tests == {"isinstance"}:
        return "Tensor" in captured.names or id(Tensor) in captured.found.values()
    return bool(tests)


def _as_loop(
    recorder: Recorder, body: Step, state: Tree, xs: Tree, last_step: int
) -> tuple[Tree, Tree]:
    """Connect a step to the first state and the sequences. Returns the last state and `ys`."""
    np.seterr(all="ignore")  # Until the recording ends: warnings about examples would mislead.
    first_parts = [on_tape(part) for part in leaves(state) if varies(part)]
    sequences = [on_tape(part) for part in leaves(xs) if part is not None]
    with recorder.loops.inside(body.loop):
        olds, news, inputs, outputs = (
            list(map(recorder.entry_of, parts))
            for parts in (body.old_parts, body.new_parts, body.inputs, body.outputs)
        )
    for entry, source in zip(olds + inputs, first_parts + sequences, strict=True):
        entry.inputs = (recorder.entry_of(source),)
    for old, new in zip(olds, news, strict=True):
        old.next = new
    recorder.tape.effects += [effect for effect in body.effects if effect.op is not random_like]
    _draw_beforehand(recorder, body)

    gradient = ReverseLoop(recorder, body, first_parts + sequences)
    node = gradient.new_node()
    last_parts = []
    for old, old_part, new_part in zip(olds, body.old_parts, body.new_parts, strict=True):
        old_part.name = new_part.name or old_part.name
        last = like(new_part, recorder.new_result(final, [old], body.loop, value_of(new_part)))
        last.step = last_step
        last_parts.append(last)
        recorder.loops.note_last_state(last)
    ys = [_all_steps(recorder, body, *pair) for pair in zip(outputs, body.outputs, strict=True)]
    gradient.put_on_graph(node, last_parts + ys)

    for i, (old, new) in enumerate(zip(olds, news, strict=True)):
        if new is old and body.new_parts[i].requires_grad == body.old_parts[i].requires_grad:
            last_parts[i] = list(filter(varies, leaves(state)))[i]  # It is only passed along.
    return _replaced(body.new_state, varies, last_parts), _replaced(body.y, _is_given, ys)


def _all_steps(recorder: Recorder, body: Step, entry: Entry, y: Tensor) -> Tensor:
    example = np.repeat(value_of(y)[None], body.loop.steps, axis=0)
    ys = recorder.new_result(stacked, [entry], body.loop, example)
    ys.requires_grad = y.requires_grad and modes.current.get().building_graph
    ys.name = y.name and f"{y.name}s"
    if y.stands_for_array:
        ys.__class__ = ArrayStandIn
    return ys


def _draw_beforehand(recorder: Recorder, body: Step) -> None:
    """One draw of many numbers gives the same numbers as many draws of few, so it is made once."""
    by_generator: dict[np.random.Generator, list[Entry]] = defaultdict(list)
    for effect in body.effects:
        if effect.op is random_like:
            by_generator[effect.options["rng"]].append(effect)

    steps = body.loop.steps
    for rng, draws in by_generator.items():
        shape = (steps, sum(draw.size for draw in draws))
        numbers = random_like(Tensor.wrap(np.broadcast_to(False, shape)), rng=rng)
        if body.loop.reverse:
            numbers = numbers[::-1]
        start = 0
        for draw in draws:
            sequence = numbers[:, start : start + draw.size].reshape(steps, *draw.shape)
            draw.op, draw.inputs = row, (recorder.entry_of(sequence),)
            draw.options = {"loop": body.loop}
            start += draw.size


def _is_given(part: Value) -> bool:
    return part is not None


def _replaced(tree: Tree, is_chosen: Any, new: list[Tensor]) -> Tree:
    """The tree with new values for the chosen leaves."""
    rest = iter(new)
    return with_leaves(tree, [next(rest) if is_chosen(x) else x for x in leaves(tree)])
