"""The Tensors that take the place of arrays and numbers while a function is recorded.

Only what is computed from Tensors reaches the tape, so an array argument arrives as a Tensor, and
so do `.data` and `.grad`. These subclasses behave as the array or number would in the plain call,
wherever a Tensor behaves otherwise.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from tinygrad_rnn.compiler.tape import ELEMENTWISE_OPS
from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.details.numpy_protocols import NoMatchingOp
from tinygrad_rnn.engine.graph import Value, value_of
from tinygrad_rnn.engine.ops import elementwise, essentials, logic
from tinygrad_rnn.engine.ops.indexing import getitem
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.tensor import Tensor

if TYPE_CHECKING:
    from tinygrad_rnn.compiler.recorder import Recorder

# The ops behind Python's operators, which turn Python numbers into Python numbers.
_ARITHMETIC = {
    elementwise.add,
    elementwise.subtract,
    essentials.hadamard,
    elementwise.divide,
    elementwise.power,
    elementwise.negative,
    elementwise.abs,
    logic.invert,
}
_OPERATORS = _ARITHMETIC | {logic.less, logic.less_equal, logic.equal, logic.not_equal}
_KEEP_ZERO_AXES = {elementwise.identity, elementwise.where}  # The others give a NumPy scalar.
_SHOWING = {"print", "pprint", "display", "debug", "info", "warning", "warn"}


def _recorder() -> Recorder:
    recorder = modes.current.get().recorder
    if recorder is None:
        raise TypeError("this Tensor is left over from a recording by tg.jit. Return it instead.")
    return cast("Recorder", recorder)


def _asked_by_user() -> bool:
    """Whether the method that calls this was called from outside the package, in a recording."""
    caller = sys._getframe(2).f_globals.get("__name__", "")
    return not caller.startswith("tinygrad_rnn.") and modes.current.get().recorder is not None


def _is_being_shown() -> bool:
    """Whether one of the running functions prints or logs, so that text is only for people."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "tinygrad_rnn.compiler.call":
        if not _SHOWING.isdisjoint(frame.f_code.co_names):
            return True
        frame = frame.f_back
    return False


def _missing_operator(symbol: str) -> Callable[[Tensor, Value], NoReturn]:
    return lambda self, other: _recorder().refuse(_no_op_for(f"the operator {symbol}"))


def _no_op_for(what: str, kind: type[Exception] = TypeError) -> Exception:
    return kind(
        f"under tg.jit an array is a Tensor, and there is no op for {what}. Compute that outside "
        "and pass it in, write it in tg's ops, or declare it with tg.primitive."
    )


class ArrayStandIn(Tensor):
    """It stands for a NumPy array, so it can be changed in place."""

    __slots__ = ()
    stands_for_array = True

    def plain(self) -> Any:
        """What the plain call has in its place, at this call's values."""
        return value_of(self)

    def _update_in_place(self, op: Primitive, other: Value) -> Tensor:
        result = op(self, other)
        if not result.stands_for_array:
            return result  # `total += loss` brings in a real Tensor, which no array can hold.
        if result.shape != self.shape:
            raise ValueError(f"an array of shape {self.shape} cannot take shape {result.shape}")
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"an array of {self.dtype} cannot take {result.dtype} in place")
        _recorder().views.write(self, result.astype(self.dtype))
        return self

    def __setitem__(self, key: Any, value: Value) -> None:
        _recorder().views.write_part(self, key if isinstance(key, tuple) else (key,), value)

    def flatten(self, order: str = "C") -> Tensor:
        return Tensor.flatten(self.copy(), order)  # NumPy's `flatten` never gives a view.

    def ravel(self, order: str = "C") -> Tensor:
        return Tensor.flatten(self, order)

    # What an array can do and a Tensor cannot is refused by name.

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(self.plain(), name) and _asked_by_user():
            _recorder().refuse(_no_op_for(f"`.{name}`", AttributeError))
        raise AttributeError(f"a Tensor has no attribute {name!r}", name=name)

    __mod__ = __rmod__ = _missing_operator("%")
    __floordiv__ = __rfloordiv__ = _missing_operator("//")
    __xor__ = __rxor__ = _missing_operator("^")

    def _call_numpy(self, *call: Any) -> Value:
        try:
            return super()._call_numpy(*call)
        except NoMatchingOp as error:
            _recorder().refuse(error)

    # Python can look at a value in ways that no op sees, and then branch on what it finds.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(x, np.ndarray)` reads this, and so gets the plain call's answer."""
        return type(self.plain()) if _asked_by_user() else type(self)

    def __hash__(self) -> int:
        if _asked_by_user():
            _recorder().refuse(
                TypeError(
                    "under tg.jit, a value that changes from call to call cannot be looked up in a "
                    "set or a dict. Choose with tg.where, or return the value."
                )
            )
        return object.__hash__(self)

    def __repr__(self) -> str:
        return self._text(repr) if _asked_by_user() else super().__repr__()

    def __str__(self) -> str:
        return self._text(str) if _asked_by_user() else super().__repr__()

    def __format__(self, spec: str) -> str:
        return self._text(lambda x: format(x, spec)) if _asked_by_user() else super().__repr__()

    def _text(self, as_text: Callable[[Any], str]) -> str:
        """The refusal waits for the end of the run, since the text may be an error's message."""
        if not _is_being_shown():
            _recorder().refusals.append(
                TypeError(
                    "under tg.jit, a value that changes from call to call cannot become text, "
                    "except to be printed. Return the value, and format it outside."
                )
            )
        return as_text(self.plain())


class ScalarStandIn(ArrayStandIn):
    """It stands for a NumPy scalar, such as `x.sum()`, so `+=` makes a new one."""

    __slots__ = ()

    def plain(self) -> Any:
        return value_of(self)[()]

    def _update_in_place(self, op: Primitive, other: Value) -> Tensor:
        return op(self, other)


class NumberStandIn(ScalarStandIn):
    """It stands for a Python number."""

    __slots__ = ()

    def plain(self) -> Any:
        return value_of(self).item()


class ListStandIn(ArrayStandIn):
    """It stands for a list of numbers."""

    __slots__ = ()

    def plain(self) -> Any:
        return value_of(self).tolist()


_NUMBER_CLASSES = {ScalarStandIn, NumberStandIn, ListStandIn}


def class_for_argument(given: Value) -> type[Tensor]:
    if isinstance(given, np.generic):
        return ScalarStandIn
    if isinstance(given, int | float):
        return NumberStandIn
    return ListStandIn if isinstance(given, list) else ArrayStandIn


def class_for_result(op: Primitive, inputs: tuple[Value, ...], result: Tensor) -> type[Tensor]:
    """In the plain call, an op gives a Tensor only if one of its inputs is a Tensor."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if result.requires_grad or not all(map(_is_array, tensors)):
        return Tensor
    if op in _OPERATORS and all(type(x) is NumberStandIn for x in tensors):
        return NumberStandIn
    if op is getitem and type(inputs[0]) is ListStandIn:
        return ListStandIn if result.ndim else NumberStandIn
    if result.ndim == 0 and op not in _KEEP_ZERO_AXES:
        return ScalarStandIn
    return ArrayStandIn


def _is_array(x: Tensor) -> bool:
    return x.stands_for_array or x.origin == "array"


def has_numbers(inputs: tuple[Value, ...]) -> bool:
    """Whether any input stands for a number or a list. The next two functions need one."""
    return not _NUMBER_CLASSES.isdisjoint(map(type, inputs))


def numbers_to_narrow(op: Primitive, inputs: tuple[Value, ...]) -> list[int]:
    """The positions of the inputs that the plain call would turn into float32.

    A Python number never widens float32, and beside a Tensor neither does a NumPy scalar.
    """
    if op not in ELEMENTWISE_OPS:
        return []
    operands = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor)}
    yielding = NumberStandIn if all(map(_is_array, operands.values())) else ScalarStandIn
    if op is elementwise.where:
        operands.pop(0, None)  # The condition has no say in the dtype.
    numbers = [i for i, x in operands.items() if issubclass(type(x), yielding)]
    dtypes = [x.dtype for i, x in operands.items() if i not in numbers]
    if not dtypes or np.result_type(*dtypes) != np.float32:
        return []
    return [i for i in numbers if inputs[i].dtype != np.float32]


def check_python_agrees(op: Primitive, inputs: tuple[Value, ...]) -> None:
    """Refuse an operator that means something else for Python's own values than for arrays."""
    tensors = [x for x in inputs if isinstance(x, Tensor) and x.origin != "array"]
    if op not in _OPERATORS or any(type(x) not in (NumberStandIn, ListStandIn) for x in tensors):
        return
    if any(type(x) is ListStandIn for x in tensors):
        _recorder().refuse(TypeError("a list is joined, repeated or compared as a list"))
    if op in _ARITHMETIC and all(np.result_type(value_of(x)).kind == "b" for x in inputs):
        _recorder().refuse(TypeError("True and False are used as whole numbers"))


def fail_as_python_does(op: Primitive, result: Tensor) -> None:
    """Where NumPy gives ∞ or NaN for `1 / 0.0` or `(-1.0) ** 0.5`, Python does something else."""
    if type(result) is NumberStandIn and op in (elementwise.divide, elementwise.power):
        logic.require(np.isfinite(result), result, message="Python's arithmetic differs at {}")
