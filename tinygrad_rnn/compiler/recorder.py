"""The engine's hook, which writes a tape. When the run ends, every Tensor is as it was before."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np

from tinygrad_rnn.compiler import stand_ins
from tinygrad_rnn.compiler.loops.bodies import Bodies
from tinygrad_rnn.compiler.loops.forward import record_scan
from tinygrad_rnn.compiler.stand_ins import ArrayStandIn
from tinygrad_rnn.compiler.style import Style
from tinygrad_rnn.compiler.tape import Entry, Field, Loop, Tape, contents, is_built_in
from tinygrad_rnn.compiler.views import Views
from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.details.arrays import frozen_copy, to_array
from tinygrad_rnn.engine.details.messages import describe
from tinygrad_rnn.engine.details.updates import store, stored_grad
from tinygrad_rnn.engine.graph import Array, Value, next_serial, value_of
from tinygrad_rnn.engine.loops import Body
from tinygrad_rnn.engine.ops.elementwise import identity, power
from tinygrad_rnn.engine.ops.essentials import cross_entropy
from tinygrad_rnn.engine.ops.indexing import getitem, scatter
from tinygrad_rnn.engine.ops.logic import random_like
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import Tree, leaves, map_leaves


class ArgumentIsChanged(Exception):
    """The function uses the `.grad` of a Tensor argument, or changes it. No copy of it will do."""

    def __init__(self, index: int) -> None:
        self.index = index


class Recorder:
    """Recorded arrays never change, so an array stands for one entry for as long as it lives."""

    def __init__(self, style: Style) -> None:
        self.style = style
        self.tape = Tape()
        self.start = next_serial()  # Older Tensors come from outside the function.
        self.views = Views(self.refuse)
        self.called_backward = False
        self.refusals: list[Exception] = []
        self._entries: dict[int, tuple[Entry, weakref.ref[Array]]] = {}  # By the array's id.
        self._constants: dict[Hashable, Entry] = {}
        self._results: list[tuple[Tensor, Entry, bool]] = []  # The flag is true in a loop.
        self.tensor_arguments: dict[Tensor, int] = {}  # Leaves, each with its index on the tape.
        self.given_as: dict[Tensor, int] = {}  # The same, by the Tensor that the function gets.
        self._values_before: dict[Tensor, Array] = {}  # Of the leaves that have been updated.
        self._grads: dict[Tensor, Array | None] = {}  # What each `.grad` is in this run.
        self._grads_written: dict[Tensor, None] = {}  # An ordered set.
        self._grad_stand_ins: dict[Tensor, Tensor] = {}
        self.loops = Bodies(self)

    # What the engine calls.

    @property
    def keeps_loops(self) -> bool:
        return (
            self.style.loops and not self.loops.current
        )  # A `scan` in another's body is unrolled.

    def scan(
        self, f: Body, state: Tree, xs: Tree, steps: Sequence[int], times: range
    ) -> tuple[Tree, Tree]:
        self.loops.were_tried = True
        try:
            return record_scan(self, f, state, xs, steps, times)
        except Exception as error:  # The function might catch it, and only then go wrong.
            self.refusals.append(error)
            raise

    def op(
        self, op: Primitive, inputs: tuple[Value, ...], options: dict[str, Any], result: Tensor
    ) -> None:
        narrow = []
        if stand_ins.has_numbers(inputs):
            stand_ins.check_python_agrees(op, inputs)
            narrow = stand_ins.numbers_to_narrow(op, inputs)
        if narrow:
            self._redo_in_float32(op, inputs, narrow, result)
        else:
            self._add_result(op, inputs, options, result)
        result.__class__ = stand_ins.class_for_result(op, inputs, result)
        self.views.note(op, inputs, options, result)
        if result.stands_for_array:
            result.inputs = result.arrays = ()  # An array keeps no other array alive.
        stand_ins.fail_as_python_does(op, result)

    def read(self, tensor: Tensor, field: Field | Literal["value"]) -> Tensor | None:
        if field == "value":
            self.refuse(
                TypeError(
                    f"the value of {describe(tensor)} cannot go to Python or NumPy under tg.jit, "
                    "as it changes from call to call. Choose with tg.where, or return the value. "
                    "To index an array with it, write tg.Tensor(table)[ids]."
                )
            )
        if field == "data":
            return self._stand_in(self._array_of(tensor), tensor, field)
        self._check_is_no_argument(tensor)
        if tensor in self.loops.last_states:
            self.loops.give_up("the gradient of its last state is read")
        if tensor not in self._grads:
            self._grads[tensor] = self._first_grad(tensor)
        grad = self._grads[tensor]
        if grad is None:
            return None
        # A leaf's `.grad` is one array, so whoever holds it sees a change that is made in place.
        if tensor not in self._grad_stand_ins:
            self._grad_stand_ins[tensor] = self._stand_in(grad, tensor, field)
        return self._grad_stand_ins[tensor]

    def write(self, tensor: Tensor, field: Field, value: Tensor | None) -> None:
        self._check_is_no_argument(tensor)
        if self.loops.current:
            self.loops.give_up("its body writes to a Tensor")
        if field == "grad":
            self._grads[tensor] = None if value is None else self._array_of(value)
            self._grads_written[tensor] = None
            self._grad_stand_ins.pop(tensor, None)
            self.called_backward |= tensor.op is not None  # Only it gives results a gradient.
            return
        assert value is not None
        if tensor.stands_for_array:
            self.views.write(tensor, value)
            return
        new = self._array_of(value)
        self._values_before.setdefault(tensor, value_of(tensor))
        store([tensor], [new])

    def refuse(self, error: Exception) -> NoReturn:
        """Raise an error that the plain call would not raise. If it is caught, `finish` raises it.

        Only the reverse pass may catch one, which it does to run a rule on arrays instead.
        """
        if not modes.current.get().in_reverse_pass:
            self.refusals.append(error)
        raise error

    # Entries.

    def _add(
        self,
        array: Array,
        op: Primitive | None = None,
        inputs: Sequence[Any] = (),
        options: dict[str, Any] | None = None,
    ) -> Entry:
        entry = Entry(op, tuple(inputs), options or {}, array.shape, array.dtype)
        if not op:
            entry.example = array
        entry.find_loop()
        entry.backward = modes.current.get().in_reverse_pass
        entry.position = len(self.tape.entries)
        self.tape.entries.append(entry)
        self._associate(entry, array)
        return entry

    def _associate(self, entry: Entry, array: Array) -> None:
        self._entries[id(array)] = entry, weakref.ref(array)

    def _entry_behind(self, array: Array | None) -> Entry | None:
        found = self._entries.get(id(array))
        return found[0] if found and found[1]() is array else None

    def _array_of(self, tensor: Tensor) -> Array:
        """An array that stands for the Tensor's entry. Outside Tensors may share theirs."""
        entry = self.entry_of(tensor)
        array: Array = value_of(tensor) if entry.op else entry.example
        return array

    def _constant(self, array: Array) -> Entry:
        """Equal constants share an entry. Their addresses would differ from run to run."""
        key = array.strides, contents(array)
        entry = self._constants[key] = self._constants.get(key) or self._add(array)
        entry.constant = True
        self._associate(entry, array)
        return entry

    def entry_of(self, tensor: Tensor) -> Entry:
        array = value_of(tensor)
        if tensor.serial < self.start and tensor not in self._values_before:
            return self._read_from_outside(tensor, "data", array)
        entry = self._entry_behind(array)
        if entry and entry.loop and entry.loop != self.loops.current:
            return self.loops.saved_for_this_step(entry)
        if not entry and tensor.origin == "op":
            self.refuse(
                RuntimeError(
                    f"{describe(tensor)} was computed in another thread, which tg.jit cannot "
                    "record. Compute it in the function's own thread."
                )
            )
        entry = entry or self._constant(array)
        if not entry.op and not entry.name:
            entry.name = tensor.name if self.loops.current else _label(tensor)
        return entry

    def _read_from_outside(self, tensor: Tensor, field: Field, array: Array) -> Entry:
        if (tensor, field) not in self.tape.reads:
            if tensor.op and tensor.requires_grad:
                self.refuse(
                    ValueError(
                        f"{describe(tensor)} was computed outside the function, and a replay "
                        "cannot reach the graph behind it. Compute it inside, or pass it in and "
                        "call backward() outside. If no gradient should reach it, detach() it."
                    )
                )
            entry = self._add(array.view())
            entry.name = tensor.name if field == "data" else f"{tensor.name or 'p'}_grad"
            self.tape.reads[tensor, field] = entry
            self._associate(entry, array)
        return self.tape.reads[tensor, field]

    def _first_grad(self, tensor: Tensor) -> Array | None:
        grad = stored_grad(tensor)
        if grad is not None:
            example: Array = self._read_from_outside(tensor, "grad", np.array(grad)).example
            return example
        if tensor.serial < self.start:
            self.tape.found_without_grad.append(tensor)
        return None

    def _add_result(
        self, op: Primitive, inputs: tuple[Value, ...], options: dict[str, Any], result: Tensor
    ) -> None:
        sources = [self.entry_of(x) if isinstance(x, Tensor) else x for x in inputs]
        if self._entry_behind(value_of(result)):  # The op returned its input.
            store([result], [value_of(result).view()])
        if op is getitem and any(x.dtype == bool and not x.constant for x in sources[1:]):
            self.refuse(
                TypeError(
                    "indexing by a mask gives a shape that changes from call to call, which "
                    "tg.jit cannot replay. Keep the shape with tg.where(mask, x, 0)."
                )
            )
        if op is random_like:  # It reads only the shape, so it need not wait for the values.
            sources = [self._constant(np.broadcast_to(False, result.shape))]

        may_have_effects = not op.pure or not is_built_in(op)
        is_constant = all(x.constant for x in sources if type(x) is Entry)
        if op is scatter and modes.current.get().in_reverse_pass:
            is_constant = False  # As a constant, a gradient that is mostly zeros would hide that.
        if is_constant and not may_have_effects and not result.requires_grad:
            entry = self._constant(value_of(result))
        else:
            entry = self._add(value_of(result), op, sources, options)
            if may_have_effects or _may_fail(entry):
                self.tape.effects.append(entry)
            # A draw differs at every step. A user's rule may clip, so it needs each step's share.
            if not op.pure or (not is_built_in(op) and result.requires_grad):
                entry.loop = self.loops.current
            if not is_built_in(op):
                _keep_examples(entry, inputs)
        if not self.loops.current:
            entry.step = result.step
        self._note_name(result, entry)

    def new_result(self, op: Primitive, inputs: list[Entry], loop: Loop, example: Array) -> Tensor:
        """The result of one of the ops that lead into a loop or out of it."""
        result = Tensor.wrap(example.view())
        result.origin = "op"
        self._note_name(result, self._add(value_of(result), op, inputs, {"loop": loop}))
        return result

    def tensor_for(self, entry: Entry, example: Array) -> Tensor:
        """Another Tensor for an entry, with no graph behind it."""
        tensor = Tensor.wrap(example.view())
        self._associate(entry, value_of(tensor))
        return tensor

    def _note_name(self, result: Tensor, entry: Entry) -> None:
        if self.style.named:  # A name is given after the op has run, so it is read at the end.
            self._results.append((result, entry, bool(self.loops.current or entry.ends_loop)))

    def _redo_in_float32(
        self, op: Primitive, inputs: tuple[Value, ...], narrow: list[int], result: Tensor
    ) -> None:
        redone = op(*[x.astype(np.float32) if i in narrow else x for i, x in enumerate(inputs)])
        store([result], [value_of(redone)])
        result.inputs, result.arrays = redone.inputs, redone.arrays
        self._note_name(result, self.entry_of(redone))

    # Stand-ins.

    def argument(self, given: Value) -> Tensor:
        """A new input of the tape, and the Tensor that takes its place in this run."""
        is_tensor = isinstance(given, Tensor)
        tensor = Tensor.wrap(value_of(given).view() if is_tensor else frozen_copy(given))
        self.tape.arguments.append(self._add(value_of(tensor)))
        if not is_tensor:
            tensor.__class__ = stand_ins.class_for_argument(given)
            self.views.on_write[tensor] = self._refuse_to_change_argument
            return tensor
        tensor.requires_grad, tensor.origin = given.requires_grad, given.origin
        self.tensor_arguments[tensor] = len(self.tape.arguments) - 1
        if given.op and given.requires_grad:  # A result must stay one, so that `h += x` works.
            with modes.using(building_graph=True):
                tensor = identity(tensor)
        self.given_as[tensor] = len(self.tape.arguments) - 1
        return tensor

    def _refuse_to_change_argument(self, new: Tensor) -> NoReturn:
        self.refuse(
            TypeError(
                "under tg.jit a function cannot change its arguments in place. Write `x = x + y` "
                "and return it, or keep the state in a Tensor."
            )
        )

    def _check_is_no_argument(self, tensor: Tensor) -> None:
        if tensor in self.tensor_arguments:
            self.refuse(ArgumentIsChanged(self.tensor_arguments[tensor]))

    def _stand_in(self, array: Array, owner: Tensor, field: Field) -> Tensor:
        """What `.data` or `.grad` gives. A write to it reaches the owner."""
        stand_in = Tensor.wrap(array)
        stand_in.__class__ = ArrayStandIn
        self.views.on_write[stand_in] = partial(self._write_through, stand_in, owner, field)
        return stand_in

    def _write_through(self, stand_in: Tensor, owner: Tensor, field: Field, new: Tensor) -> None:
        if field == "data":
            owner.data = new
        elif self._grad_stand_ins.get(owner) is stand_in:  # Or else `.grad` has been replaced.
            owner.grad = new
            self._grad_stand_ins[owner] = stand_in

    # The end of the run.

    def finish(self, returned: Tree) -> Tape:
        """The function's tape. What is recorded after this is not part of it."""
        if self.refusals:
            raise self.refusals[0]
        tape = self.tape
        tape.result_tree = map_leaves(self._result, returned)
        for tensor in self._values_before:
            if tensor.serial < self.start:
                tape.writes[tensor, "data"] = self.entry_of(tensor)
        for tensor in self._grads_written:
            if tensor.serial >= self.start:
                continue
            if grad := self._entry_behind(self._grads[tensor]):
                tape.writes[tensor, "grad"] = grad
            else:
                tape.left_without_grad.append(tensor)
        for tensor, entry, in_loop in self._results:
            entry.name = entry.name or (tensor.name if in_loop else _label(tensor))
        self.tape = Tape(reads=tape.reads, entries=list(tape.entries))
        return tape

    def _result(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            self.tape.results.append(self.entry_of(x))
        elif isinstance(x, np.ndarray):
            self.tape.results.append(self._constant(to_array(x)))
        elif x is None or np.isscalar(x):
            return x
        else:
            raise TypeError(
                f"tg.jit cannot return a {type(x).__name__}. Return Tensors, arrays or numbers, "
                "alone or in tuples, lists and dicts."
            )
        return ...

    def outcome(self, returned: Tree) -> list[Value]:
        """The values that the run returned and wrote."""
        updated = [x for x in self._values_before if x.serial < self.start]
        grads = [self._grads[x] for x in self._grads_written if x.serial < self.start]
        return [value_of(x) for x in (*leaves(returned), *updated, *grads)]

    def close(self) -> None:
        """Give the updated leaves their values back, and let go of the run's arrays at once."""
        store(list(self._values_before), list(self._values_before.values()))
        vars(self).clear()  # Its parts refer back to it, so only the collector would free them.


def _label(tensor: Tensor) -> str | None:
    """A name with its step, such as `h2`."""
    if tensor.name and tensor.step is not None:
        return f"{tensor.name}{tensor.step}"
    return tensor.name


def _keep_examples(entry: Entry, inputs: tuple[Value, ...]) -> None:
    """A user's op may fail on other values than these, and it is run again to be examined."""
    for source, given in zip(entry.inputs, inputs, strict=True):
        if type(source) is Entry and source.op:
            source.example = value_of(given)


def _may_fail(entry: Entry) -> bool:
    """Whether some values make it raise. It must then run even if nothing reads its result."""
    is_whole_power = entry.op is power and entry.dtype.kind != "f"  # Its exponent must be ≥ 0.
    if entry.op not in (getitem, cross_entropy) and not is_whole_power:
        return False
    return any(type(x) is Entry and not x.constant for x in entry.inputs[1:])
