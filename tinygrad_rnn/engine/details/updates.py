"""Reading and changing what a tensor holds: `.data`, `.grad` and operators such as `+=`.

A recorded array never changes, so a leaf is updated by giving it a new one. Under `tg.jit` the
recorder takes each read and write, which lets an optimiser's lines be recorded as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.details.arrays import to_array
from tinygrad_rnn.engine.details.data_view import DataView
from tinygrad_rnn.engine.details.messages import describe
from tinygrad_rnn.engine.graph import Array, Node, Value, next_serial
from tinygrad_rnn.engine.ops.shapes import broadcast_to

if TYPE_CHECKING:
    from tinygrad_rnn.engine.primitive import Primitive
    from tinygrad_rnn.engine.tensor import Tensor


def store(
    updated: Sequence[Node] = (),
    values: Sequence[Array] = (),
    differentiated: Sequence[Node] = (),
    grads: Sequence[Array | None] = (),
) -> None:
    """Give the `updated` tensors new values and the `differentiated` ones new gradients.

    This is how code outside the engine writes to tensors without the checks and copies of `.data`
    and `.grad`. Each value must be read-only. Ctrl-C leaves either all of the writes made or none.
    """
    try:
        _write_all(updated, values, differentiated, grads)
    except KeyboardInterrupt:
        _write_all(updated, values, differentiated, grads)  # Writing again does no harm.
        raise


def _write_all(
    updated: Sequence[Node],
    values: Sequence[Array],
    differentiated: Sequence[Node],
    grads: Sequence[Array | None],
) -> None:
    now = next_serial()
    for i, tensor in enumerate(updated):
        tensor._value = values[i]
        tensor.updated = now
    for i, tensor in enumerate(differentiated):
        tensor._grad = grads[i]


# What a tensor really holds, even while a recorder stands in for `.data` and `.grad`.
stored_value: Callable[[Node], Array] = attrgetter("_value")
stored_grad: Callable[[Node], Array | None] = attrgetter("_grad")


def read_data(tensor: Tensor) -> Value:
    if recorder := modes.current.get().recorder:
        return recorder.read(tensor, "data")
    if tensor.op:
        return tensor._value.view()
    return DataView.of(tensor, tensor._value)


def write_data(tensor: Tensor, new: Value) -> None:
    if tensor.op:
        raise RuntimeError(
            f"{describe(tensor)} is the result of {tensor.op.name}, and results never change. "
            "Update a leaf and compute again, or work on `.data.copy()`."
        )
    new = _made_like(tensor, new, "data")
    if recorder := modes.current.get().recorder:
        recorder.write(tensor, "data", new)
    else:
        store([tensor], [new._value])


def read_grad(tensor: Tensor) -> Value:
    if recorder := modes.current.get().recorder:
        return recorder.read(tensor, "grad")
    return tensor._grad


def write_grad(tensor: Tensor, new: Value) -> None:
    if new is not None:
        new = _made_like(tensor, new, "grad")
    if recorder := modes.current.get().recorder:
        recorder.write(tensor, "grad", new)
    elif new is None:
        tensor._grad = None
    else:
        tensor._grad = new._value.copy()  # Its owner may change it in place, as clipping does.


def keep_gradient(tensor: Tensor, gradient: Value) -> None:
    """Set `.grad`. A result shares the reverse pass's read-only array, which saves a copy."""
    if tensor.op and not modes.current.get().recorder:
        tensor._grad = gradient
    else:
        write_grad(tensor, gradient)


def _made_like(tensor: Tensor, new: Value, field: str) -> Tensor:
    """`new` as a Tensor with the shape and the dtype of `tensor`."""
    made: Tensor = new if isinstance(new, Node) else tensor.wrap(to_array(new))  # type: ignore[assignment]
    if made.ndim and made.shape != tensor.shape:
        raise ValueError(f"the .{field} of {describe(tensor)} cannot take shape {made.shape}")
    if made.dtype.kind == "f" and tensor.dtype.kind != "f":
        raise TypeError(f"{describe(tensor)} holds {tensor.dtype}; create it with dtype=float")
    if made.shape != tensor.shape:
        made = broadcast_to(made, shape=tensor.shape)
    if made.dtype != tensor.dtype:
        made = made.astype(tensor.dtype)
    return made


def in_place(op: Primitive, tensor: Tensor, other: Value) -> Tensor:
    """What `tensor += other` and the operators like it do."""
    if tensor.op:
        return op(tensor, other)  # Results never change, so `h += x` means `h = h + x`.
    if tensor.requires_grad and modes.current.get().building_graph:
        raise RuntimeError(
            f"{describe(tensor)} is a leaf, and changing it in place would cut the graph and move "
            "the leaf itself. In a forward pass, write `h = h + x`. To update a parameter, do it "
            "under tg.no_grad() or write `p.data -= x`."
        )
    result = op(tensor, other)
    is_result = tensor.origin == "op" and not tensor.requires_grad  # It was made under no_grad.
    if is_result or result.requires_grad:
        return result
    tensor.data = result
    return tensor
