"""The class that users hold: a node of the graph that behaves like an array."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import numpy as np

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.data_view import DataView
from tinygrad_rnn.engine.graph import (
    Array,
    Node,
    Value,
    describe,
    freeze,
    serials,
    to_array,
)
from tinygrad_rnn.engine.numpy_bridge import call_numpy
from tinygrad_rnn.engine.ops import elementwise, logic, products, reductions, shapes
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.reverse import backpropagate

_NOT_A_RESULT: dict[str, Any] = {}  # the options of a Tensor that no op made, even under no_grad
_SHIFTS = (elementwise.add, elementwise.subtract)  # their slope is 1, so forgetting them is safe


def _method(op: Callable[..., Value]) -> Callable[..., Tensor]:
    return lambda self, *args, **options: op(self, *args, **options)


def _operator(op: Primitive, *, reflected: bool = False) -> Callable[[Tensor, Value], Tensor]:
    call = op.__call__  # quicker to call than `op` itself

    def apply(self: Tensor, other: Value) -> Value:
        if other is None or type(other) is str:
            return NotImplemented
        return call(other, self) if reflected else call(self, other)

    return apply


def _operators(op: Primitive) -> tuple[Callable[[Tensor, Value], Tensor], ...]:
    """The methods behind `t + x`, `x + t` and `t += x`."""

    def in_place(self: Tensor, other: Value) -> Tensor:
        result = op(self, other)
        takes_in_graph = result.requires_grad and getattr(other, "requires_grad", False)
        is_result = self.options is not _NOT_A_RESULT
        if self.op or (not self.requires_grad and (is_result or takes_in_graph)):
            return result  # results never change: `loss += term` is `loss = loss + term`
        # What is left is a leaf that its owner updates, as in `p -= step`.
        if takes_in_graph or (result.requires_grad and op not in _SHIFTS):
            raise RuntimeError(
                f"updating the leaf {describe(self)} in place would cut the graph. Write "
                "`y = y * x` to keep it, or update under tg.no_grad()."
            )
        self.data = result
        return self

    return _operator(op), _operator(op, reflected=True), in_place


class Tensor(Node):
    """An array that remembers how it was computed.

    >>> x = Tensor(3.0, requires_grad=True)
    >>> (x * x).backward()
    >>> x.grad
    array(6.)
    """

    __slots__ = ()

    def __init__(
        self, data: Any, requires_grad: bool = False, name: str | None = None, dtype: Any = None
    ) -> None:
        if isinstance(data, Tensor) and not data.requires_grad:  # as an argument is under jit
            Tensor.wrap(as_tensor(data.detach(), dtype)._value, self)
        else:
            Tensor.wrap(to_array(data, dtype), self)
        if requires_grad and self.dtype.kind != "f":
            if dtype is not None:
                raise TypeError(f"{self.dtype} has no gradient. Use float32 or float64.")
            self._value = self.astype(np.float64)._value
        self.requires_grad, self.name = bool(requires_grad), name

    @staticmethod
    def wrap(value: Array, blank: Tensor | None = None) -> Tensor:
        leaf = object.__new__(Tensor) if blank is None else blank
        leaf._value, leaf.requires_grad, leaf.options = freeze(value), False, _NOT_A_RESULT
        leaf._grad = leaf.op = leaf.name = None
        leaf.inputs = leaf.arrays = ()
        mode = modes.current.get()
        leaf.step, leaf.modules = mode.step, mode.modules
        leaf.serial = leaf.updated = next(serials)
        return leaf

    def named(self, name: str) -> Self:
        """Give it a name for pictures, timelines and errors, and return it."""
        self.name = name
        return self

    def detach(self) -> Tensor:
        """The same value with no past: gradients stop here, and the graph behind can be freed."""
        with modes.no_grad():
            return elementwise.identity(self)

    def backward(self, grad: Value = None) -> None:
        """Set `.grad` on every tensor behind this one that needs it. Leaves add to what they have.

        `grad` is this tensor's own gradient, which is 1 for a loss.
        """
        if not self.requires_grad:
            raise RuntimeError(
                f"backward of {describe(self)}: nothing behind it needs a gradient. Make an input "
                "a tg.Parameter or give it requires_grad=True, and compute outside tg.no_grad()."
            )
        recorder = modes.current.get().recorder
        seed = as_seed(self, grad)
        gradients = backpropagate(self, seed if recorder else seed._value)
        _refuse_if_stale(gradients)
        for node, gradient in gradients.items():
            if node.op is None:
                node.grad = gradient if node.grad is None else node.grad + gradient
            elif recorder:
                node.grad = gradient
            else:
                node._grad = gradient

    @property
    def data(self) -> Value:
        """The value as a NumPy array. Writing to it updates a leaf and raises elsewhere."""
        if recorder := modes.current.get().recorder:
            return recorder.read(self, "data")
        return self._value.view() if self.op else DataView.of(self, self._value)

    @data.setter
    def data(self, new: Value) -> None:
        if self.op:
            raise RuntimeError(
                f"{describe(self)} is the result of {self.op.name}, and results never change. "
                "Update a leaf and compute again, or work on `.data.copy()`."
            )
        new = self._like_self(new, "data")
        if recorder := modes.current.get().recorder:
            recorder.write(self, "data", new)
        else:
            self._value, self.updated = new._value, next(serials)

    @property
    def grad(self) -> Value:
        """The gradient that `backward()` left, as a NumPy array, or None."""
        if recorder := modes.current.get().recorder:
            return recorder.read(self, "grad")
        return None if self._grad is None else np.asarray(self._grad)

    @grad.setter
    def grad(self, new: Value) -> None:
        if recorder := modes.current.get().recorder:
            recorder.write(self, "grad", None if new is None else self._like_self(new, "grad"))
        else:
            self._grad = None if new is None else self._like_self(new, "grad")._value.copy()

    def _like_self(self, new: Value, field: str) -> Tensor:
        new = as_tensor(new)
        if new.ndim and new.shape != self.shape:
            raise ValueError(f"the .{field} of {describe(self)} cannot take shape {new.shape}")
        if new.dtype.kind == "f" and self.dtype.kind != "f":
            raise TypeError(f"{describe(self)} holds {self.dtype}; create it with dtype=float")
        new = new if new.shape == self.shape else shapes.broadcast_to(new, shape=self.shape)
        return new if new.dtype == self.dtype else new.astype(self.dtype)  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        return self._value.size

    @property
    def T(self) -> Tensor:
        return shapes.transpose(self)

    def reshape(self, *shape: Any) -> Tensor:
        return shapes.reshape(self, shape=shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        axes = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes
        return shapes.transpose(self, axes=axes or None)

    sum, mean = _method(reductions.sum), _method(reductions.mean)
    max, min, argmax = _method(reductions.max), _method(reductions.min), _method(logic.argmax)
    squeeze, flatten, swapaxes = _method(np.squeeze), _method(np.ravel), _method(shapes.swapaxes)
    astype, copy, dot = _method(elementwise.astype), _method(elementwise.identity), _method(np.dot)

    __add__, __radd__, __iadd__ = _operators(elementwise.add)
    __sub__, __rsub__, __isub__ = _operators(elementwise.subtract)
    __mul__, __rmul__, __imul__ = _operators(elementwise.hadamard)
    __truediv__, __rtruediv__, __itruediv__ = _operators(elementwise.divide)
    __pow__, __rpow__, __ipow__ = _operators(elementwise.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(products.matmul)
    __and__, __rand__, __iand__ = _operators(logic.bitwise_and)
    __or__, __ror__, __ior__ = _operators(logic.bitwise_or)
    __lt__, __gt__ = _operator(logic.less), _operator(logic.less, reflected=True)
    __le__, __ge__ = _operator(logic.less_equal), _operator(logic.less_equal, reflected=True)
    __eq__, __ne__ = _operator(logic.equal), _operator(logic.not_equal)  # type: ignore[assignment]
    __neg__, __abs__ = _method(elementwise.negative), _method(elementwise.abs)
    __invert__, __getitem__ = _method(logic.invert), _method(shapes.index)
    __hash__ = object.__hash__

    def __setitem__(self, key: Any, value: Value) -> None:
        raise TypeError(
            "a Tensor cannot be changed in part. Build a new one with tg.stack, tg.concat or "
            "tg.where; to set a parameter's numbers, write `p.data[...] = value`."
        )

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Value, **options: Any) -> Value:
        return call_numpy(ufunc, method, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Value:
        return call_numpy(function, "__call__", args, options)

    def _leave_graph(self, *, asked: bool) -> Array:
        """The bare value. Unless the user `asked` for it, a gradient must not depend on it."""
        mode = modes.current.get()
        if mode.recorder:
            raise TypeError(
                f"the value of {describe(self)} cannot go to Python or NumPy under tg.jit, as it "
                "changes from call to call. Choose with tg.where, or return the value. To index "
                "an array with it, write tg.Tensor(table)[ids]."
            )
        if self.requires_grad and mode.building_graph and not asked:
            raise TypeError(
                f"turning {describe(self)} into plain numbers would cut the graph. Stay on it with "
                "tg's ops (tg.stack joins a list), or leave it with .data, .item() or .detach()."
            )
        return self._value

    def item(self) -> Any:
        """The one number that it holds."""
        if self.size != 1:
            raise ValueError(f"{describe(self)} is not a single number. Use .sum() or .data.")
        return self._leave_graph(asked=True).item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        self._leave_graph(asked=False)  # math.exp(x) comes here too
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._leave_graph(asked=False), dtype=dtype, copy=copy)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        prefix = f"{type(self).__name__}("
        parts = [np.array2string(self._value, precision=6, separator=", ", prefix=prefix)]
        parts += [f"name={self.name!r}"] if self.name else []
        parts += [f"dtype={self.dtype}"] if self.dtype == np.float32 else []
        parts += [f"op={self.op.name}"] if self.op else []
        parts += [f"step={self.step}"] if self.step is not None else []
        return f"{prefix}{', '.join(parts)})"

    def __getstate__(self) -> tuple[Any, ...]:
        if self.op and self.requires_grad:
            raise TypeError(f"a copy of {describe(self)} would cut its graph. detach() it first.")
        return self._leave_graph(asked=True), self._grad, self.requires_grad, self.name

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Tensor.wrap(state[0].copy(), self)
        self.grad, self.requires_grad, self.name = state[1:]


class Parameter(Tensor):
    """A leaf that training changes. Modules find theirs by themselves."""

    __slots__ = ()

    def __init__(self, data: Any, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(data, requires_grad=True, name=name, dtype=dtype)


def _refuse_if_stale(nodes: Collection[Tensor]) -> None:
    """Compare values only for the ops that ran before a leaf among the nodes was last updated."""
    last_update = max([node.updated for node in nodes if node.updated != node.serial], default=0)
    for node in [node for node in nodes if node.serial < last_update]:
        for source, seen in zip(node.inputs, node.arrays, strict=True):
            needs_grad = isinstance(source, Node) and source.requires_grad
            if needs_grad and not np.array_equal(source._value, seen, equal_nan=True):
                raise RuntimeError(
                    f"{describe(source)} has changed since this graph was computed, so its "
                    "gradient would be out of date. Run the forward pass again; if a state is "
                    "carried across updates, detach() it."
                )


def as_tensor(x: Value, dtype: Any = None) -> Tensor:
    """`x` as a Tensor of that dtype, still on the graph if it was."""
    if not isinstance(x, Tensor):
        return Tensor(x, dtype=dtype)
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def as_seed(output: Tensor, grad: Value = None) -> Tensor:
    """The gradient that a reverse pass from `output` starts with."""
    if grad is None and output.size != 1:
        raise ValueError(
            f"{describe(output)} is not a single number, so its gradient is not defined. Reduce "
            "it with .sum() or .mean(), pass backward() a gradient, or use tg.jacobian."
        )
    seed = as_tensor(np.ones(output.shape) if grad is None else grad, output.dtype)
    if seed.shape != output.shape:
        raise ValueError(f"the gradient of {describe(output)} cannot have shape {seed.shape}")
    return seed
