"""One step of a `scan`, recorded on placeholders that stand for the state and input of any step."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_rnn.compiler.captured import PLAIN
from tinygrad_rnn.compiler.simplifying import fingerprint
from tinygrad_rnn.compiler.stand_ins import class_for_argument
from tinygrad_rnn.compiler.tape import Entry, carried, row
from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.details.arrays import frozen_copy
from tinygrad_rnn.engine.graph import Value, next_serial, value_of
from tinygrad_rnn.engine.loops import Body, checked_pair
from tinygrad_rnn.engine.ops.elementwise import astype
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.tensor import Parameter, Tensor
from tinygrad_rnn.engine.trees import Tree, leaves, map_leaves

if TYPE_CHECKING:
    from tinygrad_rnn.compiler.recorder import Recorder


def varies(part: Any) -> bool:
    """Whether a part of the state may change in a loop. A Python value might steer the body."""
    return isinstance(part, Tensor | np.ndarray | np.generic)


def on_tape(x: Value) -> Tensor:
    """A Tensor for the value, which is a constant of the tape unless it is a Tensor already."""
    if isinstance(x, Tensor):
        return x
    tensor = Tensor.wrap(frozen_copy(x))
    tensor.__class__ = class_for_argument(x)
    return tensor


def like(model: Tensor, tensor: Tensor) -> Tensor:
    """Make `tensor` behave as `model` does, as an array or as a Tensor, and return it."""
    tensor.__class__ = Tensor if isinstance(model, Parameter) else type(model)
    tensor.origin, tensor.name = model.origin, model.name
    tensor.requires_grad = model.requires_grad
    return tensor


class Step:
    """`f(state, x)`, recorded as the body of a loop that has no inputs yet."""

    def __init__(
        self, recorder: Recorder, f: Body, state: Tree, x: Tree, number: int, times: range
    ) -> None:
        self.recorder = recorder
        tape = recorder.tape
        first_entry, first_effect = len(tape.entries), len(tape.effects)
        with recorder.loops.new(len(times), reverse=times.step < 0) as self.loop:
            self.state = map_leaves(lambda part: self._placeholder(carried, part), state)
            self.x = map_leaves(lambda part: self._placeholder(row, part), x)
            with modes.step(number):
                self.new_state, self.y = self._run(f)
            self.old_parts: list[Tensor] = list(filter(varies, leaves(self.state)))
            self.new_parts = [on_tape(part) for part in leaves(self.new_state) if varies(part)]
            self.inputs: list[Tensor] = [part for part in leaves(self.x) if part is not None]
            self.outputs = [on_tape(part) for part in leaves(self.y) if part is not None]
            self._results = list(map(recorder.entry_of, self.new_parts + self.outputs))
        self.entries = tape.entries[first_entry:]
        self.effects = tape.effects[first_effect:]
        del tape.effects[first_effect:]  # They count only if this step becomes the loop's body.

    def _placeholder(self, op: Primitive, part: Any) -> Any:
        if not varies(part):
            return part
        model = on_tape(part)
        placeholder = like(model, self.recorder.new_result(op, [], self.loop, value_of(model)))
        if model.op:
            placeholder.op = op  # A result must stay one, so that `h += x` makes a new Tensor.
        return placeholder

    def _run(self, f: Body) -> tuple[Tree, Tree]:
        """Changes in place would reach what the loop was given, so only unrolling repeats them."""
        views = self.recorder.views
        earlier_limit, views.read_only_before = views.read_only_before, next_serial()
        given = map_leaves(lambda part: part, self.state)
        returned = checked_pair(f(given, self.x))
        views.read_only_before = earlier_limit
        if _ids(given) != _ids(self.state):
            self.recorder.loops.give_up("its body changes its state in place")
        return returned

    def repeats(self, earlier: Step) -> bool:
        """Whether this step can take the earlier one's place, and give the same gradients too."""
        numbers: dict[Hashable, int] = {}
        if earlier._text(numbers) != self._text(numbers):
            return False
        for before, now in zip(earlier.old_parts, self.old_parts, strict=True):
            if before.requires_grad and not now.requires_grad:
                return False
            if now.stands_for_array and not before.stands_for_array:
                return False
        return True

    def is_steady(self) -> bool:
        """Whether it returns the kind of state that it got, so that the next step is the same."""
        if _structure(self.state) != _structure(self.new_state):
            return False
        return list(map(_kind, self.old_parts)) == list(map(_kind, self.new_parts))

    def _text(self, numbers: dict[Hashable, int]) -> Hashable:
        """Equal for two steps that compute the same. Equal values get equal `numbers`."""
        found: dict[Any, Any] = {}
        for position, entry in enumerate(self.entries):
            if entry.op is carried or entry.op is row:
                found[entry] = "placeholder", position
            elif _is_copy(entry):
                found[entry] = found.get(entry.inputs[0], entry.inputs[0])
            elif entry.op:
                line = tuple([found.get(x, x) for x in fingerprint(entry)])
                found[entry] = numbers.setdefault(line, len(numbers))
        computed = tuple([found.get(x, x) for x in self._results + self.effects])
        return computed, _structure(self.state), _structure(self.y)


def _is_copy(entry: Entry) -> bool:
    """This is how a first state that is an array becomes a Tensor."""
    return entry.op is astype and entry.dtype == entry.inputs[0].dtype


def _structure(tree: Tree) -> str:
    """The containers, with the shape and dtype of each part that varies, and the other parts."""

    def described(part: Any) -> Any:
        if varies(part):
            return part.shape, part.dtype.char
        return part if isinstance(part, PLAIN) else f"object {id(part)}"

    return repr(map_leaves(described, tree))


def _kind(part: Tensor) -> tuple[bool, type | None]:
    return part.requires_grad, type(part) if part.stands_for_array else None


def _ids(tree: Tree) -> list[int]:
    return [id(part) for part in leaves(tree)]
