"""The memory that a program runs in. It has several regions, and each may move between calls.

New weights and gradients are computed straight into fresh blocks, which the Tensors then hold. The
block of new weights is the next call's block of old ones, so no weight is ever copied in or out.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import ceil
from operator import is_, itemgetter
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from numpy import ndarray

from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native.places import address, new_place
from tinygrad_rnn.compiler.tape import Entry
from tinygrad_rnn.engine.details.updates import stored_value
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.tensor import Tensor

_LARGE_SCRATCH = 2**22  # In bytes.
SCRATCH, CONSTANTS, FIXED_WEIGHTS, OLD_WEIGHTS, NEW_WEIGHTS, NEW_GRADS = range(code.REGIONS)

# The program that used the scratch last, its fixed weights, the scratch, and the arrays in it for
# the program's arguments and results.
Prepared = tuple[object, object, Any, Sequence[Array], Sequence[Array]]
_NOT_PREPARED: Prepared = None, None, None, (), ()


def whole_lines(size: int) -> int:
    return ceil(size / code.LINE) * code.LINE


def aligned_zeros(size: int) -> Array:
    """Bytes that start at a line of the cache, with room to read past their end."""
    memory = np.zeros(size + code.MARGIN + code.LINE, np.uint8)
    return memory[-address(memory) % code.LINE :][: size + code.MARGIN]


class Block:
    """Where several arrays lie in one block of bytes."""

    def __init__(self, arrays: Sequence[Entry | Tensor]) -> None:
        names = [str(i) for i in range(len(arrays))]
        formats = [np.dtype((x.dtype, x.shape)) for x in arrays]
        offsets, end = [], 0
        for kind in formats:
            offsets.append(end)
            end += whole_lines(kind.itemsize)
        self.size = end + code.MARGIN
        self.new: Callable[[], Array] = partial(np.empty, self.size, np.dtype(np.uint8))
        self._dtype = np.dtype({"names": names, "formats": formats, "offsets": offsets})
        self._fields: Callable[[Any], Sequence[Array]]
        if len(names) > 1:
            self._fields = itemgetter(*names)
        else:  # For a single name, `itemgetter` would give no sequence.
            self._fields = lambda record: [record[name] for name in names]

    def new_place(self) -> Array:
        return new_place((self.size,), np.dtype(np.uint8))

    def unpack(self, block: Array) -> Sequence[Array]:
        return self._fields(ndarray((), self._dtype, block))


class Weights(Block):
    """The values of some Tensors in one block. Only those that differ are copied into it."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__(tensors)
        self.tensors = tensors
        # The block, and the values that it holds. As one tuple, Ctrl-C cannot tear them apart.
        self.held: tuple[Array, Sequence[Array | None]] = self.new(), [None] * len(tensors)

    def current(self) -> tuple[Array, Sequence[Array | None]]:
        """`held`, brought up to date. It stays the same tuple for as long as no value changes."""
        block, loaded = self.held
        if all(map(is_, map(stored_value, self.tensors), loaded)):
            return self.held
        if not block.flags.writeable:  # The Tensors' old values are views of it.
            block = block.copy()
        values = list(map(stored_value, self.tensors))
        self.held = block, [None] * len(values)
        for place, value, old in zip(self.unpack(block), values, loaded, strict=True):
            if value is not old:
                place[...] = value
        self.held = block, values
        return self.held


class Workspace:
    """The memory that all the programs of one function share."""

    def __init__(self) -> None:
        self.size = 0  # Of the scratch that the largest program needs.
        self._scratch: Array | None = None  # It is made when a program needs it.
        self.prepared = _NOT_PREPARED
        # For each program, the arrays in the scratch for its arguments and its results.
        self.views: WeakKeyDictionary[object, list[list[Array]]] = WeakKeyDictionary()
        self._weights: WeakValueDictionary[Hashable, Weights] = WeakValueDictionary()

    def reserve(self, size: int) -> None:
        if size > self.size:
            self.size = size
            self._free_scratch()

    def take_scratch(self) -> Array:
        self.prepared = _NOT_PREPARED
        if self._scratch is None:
            self._scratch = aligned_zeros(self.size)
        return self._scratch

    def make_room(self) -> None:
        """A recording needs as much memory as a plain call."""
        if self.size > _LARGE_SCRATCH:
            self._free_scratch()

    def _free_scratch(self) -> None:
        self.prepared = _NOT_PREPARED
        self.views.clear()
        self._scratch = None

    def weights(self, tensors: Sequence[Tensor]) -> Weights:
        key = tuple([(id(x), x.shape, x.dtype) for x in tensors])
        found = self._weights.get(key) or Weights(tensors)
        self._weights[key] = found
        return found
