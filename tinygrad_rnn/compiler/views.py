"""Writes in place during a recording. As in NumPy, a write reaches every view of the same memory.

A recorded value never changes, so a write gives the stand-in a new value. A write to a view becomes
a write to its base, and the views of whatever was written are then computed again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tinygrad_rnn.compiler.style import CannotLoop
from tinygrad_rnn.engine.details.updates import store
from tinygrad_rnn.engine.graph import Value, value_of
from tinygrad_rnn.engine.ops.elementwise import where
from tinygrad_rnn.engine.ops.indexing import (
    Pattern,
    SparseGradient,
    dense_sum,
    fill,
    getitem,
    index,
)
from tinygrad_rnn.engine.ops.shapes import broadcast_to, reshape, transpose
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.tensor import Tensor, as_tensor


class _View(NamedTuple):
    base: Tensor
    op: Primitive
    indices: tuple[Value, ...]  # The op's other inputs, as in `base[i]`.
    options: dict[str, Any]


class Views:
    def __init__(self, refuse: Callable[[Exception], NoReturn]) -> None:
        self._refuse = refuse
        self._views: dict[Tensor, _View] = {}
        self._views_of: dict[Tensor, list[Tensor]] = defaultdict(list)
        # What else happens when an array that is no view is written, such as updating a leaf.
        self.on_write: dict[Tensor, Callable[[Tensor], None]] = {}
        self.read_only_before = 0  # A loop cannot repeat a write to an array older than this.

    def note(
        self, op: Primitive, inputs: tuple[Value, ...], options: dict[str, Any], result: Tensor
    ) -> None:
        """Remember `result` as a view, if NumPy would have made it one."""
        if op not in (getitem, reshape, transpose, broadcast_to) or not result.stands_for_array:
            return
        base, *indices = inputs
        if indices:  # A whole number gives a view, where an array of no axes gives a copy.
            is_view = result.ndim > 0 and all(np.ndim(i) == 0 for i in indices)
        else:
            is_view = np.may_share_memory(value_of(base), value_of(result))
        if is_view:
            self._views[result] = _View(base, op, tuple(indices), options)
            self._views_of[base].append(result)

    def write(self, array: Tensor, new: Tensor) -> None:
        """`array[...] = new`, where the two have the same shape and dtype."""
        if array not in self._views:
            if array.serial < self.read_only_before:
                self._refuse(CannotLoop("an array that it uses is changed in place"))
            if array in self.on_write:
                self.on_write[array](new)
            self._set(array, new)
            return
        base, op, indices, options = self._views[array]
        if op is getitem:
            self.write_part(base, fill(options["pattern"], indices), new)
        elif op is broadcast_to:
            raise ValueError("a broadcast array is read-only. Write to a copy of it.")
        else:  # The backward rule of a reshape or a transpose is its inverse.
            (inverse,) = op.rules
            assert inverse
            self.write(base, inverse(new, array, base, **options))

    def write_part(self, array: Tensor, key: Pattern, value: Value) -> None:
        """`array[key] = value`."""
        if not all(isinstance(p, int | np.integer | slice) or p is None or p is ... for p in key):
            self._refuse(
                TypeError("under tg.jit, assign through a mask or a computed index with tg.where")
            )
        if getattr(value, "requires_grad", False) and array not in self.on_write:
            raise TypeError("an array cannot hold a Tensor's graph. Join Tensors with tg.stack.")
        shape = index(value_of(array), key).shape
        part = np.broadcast_to(as_tensor(value, array.dtype).detach(), shape)
        written = dense_sum([SparseGradient(np.ones(shape), key, ())], array.shape) > 0
        filled_in = dense_sum([SparseGradient(part, key, ())], array.shape)
        self.write(array, where(written, filled_in, array))

    def _set(self, array: Tensor, new: Tensor) -> None:
        store([array], [value_of(new)])
        for view in list(self._views_of[array]):
            _, op, indices, options = self._views[view]
            self._set(view, op(as_tensor(array), *indices, **options))
