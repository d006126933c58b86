"""Gradients through a jitted function: its results join the graph, and both passes are replayed.

The whole call becomes one op, whose rule replays a second tape. That tape computes the forward
values again from the saved inputs, which is quicker than copying them all out of the first replay.
Only what cannot be computed again is saved: random draws, and the results of users' ops.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tinygrad_rnn.compiler.replay import Backend, Replay, arranged
from tinygrad_rnn.compiler.tape import Entry, Tape, is_built_in, needed_for
from tinygrad_rnn.compiler.unused_results import leave_out
from tinygrad_rnn.engine.details.arrays import frozen_copy
from tinygrad_rnn.engine.details.messages import describe
from tinygrad_rnn.engine.details.updates import store
from tinygrad_rnn.engine.graph import Array, Value, value_of
from tinygrad_rnn.engine.ops.indexing import SparseGradient
from tinygrad_rnn.engine.primitive import primitive
from tinygrad_rnn.engine.tensor import Tensor


class _Saved(NamedTuple):
    """What one call keeps for its backward pass."""

    replay: DifferentiableReplay
    outputs: list[Array]
    arguments: list[Array]  # The call's own, and then what cannot be computed again.
    weights: list[Array]  # The values that the Tensors outside the function had.


# An op has one result, so the outputs are packed into one vector. In front of each stands a flag,
# whose gradient is 1 if any gradient reached that output. An output that nothing used must be left
# out of the backward pass: a gradient of 0 would not do, since 0 · ∞ is NaN.


def _jit_rule(g: Value, y: Value, *inputs: Value, saved: _Saved) -> list[Array | None]:
    packed = np.asarray(g)
    seeds = []
    for output, part in zip(saved.outputs, saved.replay.parts, strict=True):
        was_reached = packed[part][0] != 0
        seeds.append(_unpack(packed[part], output) if was_reached else None)
    return saved.replay.gradients(saved, seeds)


@primitive(_jit_rule)
def _jit(*inputs: Value, saved: _Saved) -> Value:
    return np.concatenate([_pack(output) for output in saved.outputs])


@primitive(lambda g, y, packed, part, like: SparseGradient(_pack(g), (part,), ()))
def _jit_result(packed: Value, *, part: slice, like: Entry) -> Value:
    return _unpack(packed[part], like)


def _pack(x: Value) -> Value:
    return np.concatenate([np.ones(1, x.dtype), x.reshape(x.size)])


def _unpack(part: Array, like: Array | Entry) -> Array:
    return part[1:].reshape(like.shape).astype(like.dtype)


class _ResultUsedInside(Tensor):
    """A result from which the function computes another. The graph does not show that use."""

    __slots__ = ()

    @property
    def grad(self) -> Value:
        raise RuntimeError(
            f"{describe(self)} is also used inside the jitted function that returned it, so its "
            "own gradient is not known. To see it, make the call without tg.jit."
        )

    @grad.setter
    def grad(self, new: Value) -> None:
        pass


class DifferentiableReplay(Replay):
    def __init__(self, tape: Tape, backend: Backend) -> None:
        assert tape.reverse_pass
        self.reverse_pass = tape.reverse_pass
        self.backend = backend
        self.output_entries = [
            replace(tape.results[i], example=None) for i in self.reverse_pass.output_names
        ]
        ends = [0, *accumulate(1 + entry.size for entry in self.output_entries)]
        self.parts = list(map(slice, ends[:-1], ends[1:]))

        self._weights = [tensor for tensor, field in tape.reads if field == "data"]
        self._weight_entries = [tape.reads[tensor, "data"] for tensor in self._weights]
        self._saved_entries = self._what_to_save(tape)
        self._argument_entries = [*tape.arguments, *self._saved_entries]
        self._backward_replays: dict[tuple[bool, ...], _BackwardReplay] = {}

        forward = tape.copy()  # The passes change a tape, and the backward tapes need it as it is.
        forward.results += [forward.entries[entry.position] for entry in self._saved_entries]
        forward.result_tree = [...] * len(forward.results)
        super().__init__(forward, backend)
        self.returned_tree = tape.result_tree

    def _what_to_save(self, tape: Tape) -> list[Entry]:
        saved = [entry for (_, field), entry in tape.reads.items() if field == "grad"]
        for entry in tape.effects:  # A user's op in a loop is pure, and is computed again.
            if entry.op and not entry.loop and not (entry.op.pure and is_built_in(entry.op)):
                saved.append(entry)
        needed = needed_for(filter(None, self.reverse_pass.gradients), given=saved)
        return [entry for entry in saved if entry in needed]

    def applies(self) -> bool:
        """A rule that failed on the recorded values, such as a singular matrix, is tried again."""
        failed_on_values = isinstance(self.reverse_pass.error, ValueError | ArithmeticError)
        return not failed_on_values and super().applies()

    def arguments_from(self, given: Sequence[Value]) -> Sequence[Value]:
        return given  # The Tensors among them become inputs of the call's node.

    def run(self, given: Sequence[Value]) -> Value:
        weights = [value_of(tensor) for tensor in self._weights]
        arguments = [value_of(x) if isinstance(x, Tensor) else frozen_copy(x) for x in given]
        results: list[Value] = super().run(arguments)
        arguments += results[len(results) - len(self._saved_entries) :]

        names = self.reverse_pass.output_names
        saved = _Saved(self, [results[i] for i in names], arguments, weights)
        inputs = [given[x] if isinstance(x, int) else x for x in self.reverse_pass.inputs]
        packed = _jit(*inputs or [Tensor(0.0)], saved=saved)
        for i, part, like in zip(names, self.parts, self.output_entries, strict=True):
            results[i] = _jit_result(packed, part=part, like=like)
            results[i].name = names[i]
            if i in self.reverse_pass.used_inside:
                results[i].__class__ = _ResultUsedInside
        for i, x in self.reverse_pass.unchanged.items():
            results[i] = given[x] if isinstance(x, int) else x
        return arranged(self.returned_tree, results)

    def gradients(self, saved: _Saved, seeds: list[Array | None]) -> list[Array | None]:
        """The gradient of each input, or None where the seeds do not reach it."""
        if self.reverse_pass.error:
            raise copy.copy(self.reverse_pass.error)
        used = tuple(seed is not None for seed in seeds)
        with self.backend.lock:
            if used not in self._backward_replays:
                self._backward_replays[used] = self._backward_replay(used)
            replay, weights = self._backward_replays[used]
            store(weights, saved.weights)
            return replay.run([*saved.arguments, *[x for x in seeds if x is not None]])  # type: ignore[no-any-return]

    def _backward_replay(self, used: tuple[bool, ...]) -> _BackwardReplay:
        """The replay for seeds on some of the outputs. What only the others feed is left out."""
        recorded = self.reverse_pass.tape
        tape = recorded.copy()
        seeds = tape.arguments

        def copy_of(entry: Entry) -> Entry:
            return tape.entries[entry.position]

        absent = leave_out({x for x, u in zip(seeds, used, strict=True) if not u}, tape)
        tape.arguments = [*map(copy_of, self._argument_entries)]
        for entry in tape.arguments:
            entry.op, entry.inputs, entry.options = None, (), {}
        tape.arguments += [seed for seed in seeds if seed not in absent]

        # The weights may have changed since the call, so the tape reads copies of them.
        copies = self.backend.weight_copies
        weights = [copies.setdefault(x, Tensor.wrap(value_of(x))) for x in self._weights]
        entries = map(copy_of, self._weight_entries)
        tape.reads = {(x, "data"): entry for x, entry in zip(weights, entries, strict=True)}

        tape.result_tree = []
        for gradient in self.reverse_pass.gradients:
            if gradient is None or copy_of(gradient) in absent:
                tape.result_tree.append(None)
            else:
                tape.result_tree.append(...)
                tape.results.append(copy_of(gradient))
        needed = needed_for(tape.results)
        tape.effects = [entry for entry in tape.effects if entry.op and entry in needed]
        return _BackwardReplay(Replay(tape, self.backend), weights)


class _BackwardReplay(NamedTuple):
    replay: Replay
    weights: list[Tensor]
