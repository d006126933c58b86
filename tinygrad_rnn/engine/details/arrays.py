"""Private copies of users' numbers, so that their later writes cannot reach the graph."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_rnn.engine.graph import Array, freeze

DTYPE_CODES = "?" + np.typecodes["AllInteger"] + "fd"  # What a Tensor can hold.

_MIN_SHARED_BYTES = 4096  # A smaller copy costs about as much as the node that holds it.
_shared_copies: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()


def to_array(data: Any, dtype: DTypeLike | None = None) -> Array:
    """A new array of these numbers, in a dtype that a Tensor can hold."""
    array: Array = np.array(data, dtype=dtype)
    if array.dtype.char not in DTYPE_CODES:
        raise TypeError(
            f"a Tensor holds booleans, integers, float32 or float64, but this "
            f"{type(data).__name__} holds {array.dtype}. Convert it first."
        )
    if not array.dtype.isnative:  # Some file formats store the bytes of a number in reverse.
        return array.astype(array.dtype.newbyteorder())
    return array


def frozen_copy(data: Any, dtype: DTypeLike | None = None) -> Array:
    """A read-only copy. The copies of one large array share their memory until it changes.

    Without that, a NumPy matrix that is used at every time step would be stored once for each.
    """
    copy = freeze(to_array(data, dtype))
    if not isinstance(data, np.ndarray) or copy.nbytes < _MIN_SHARED_BYTES:
        return copy
    # It is equal for two arrays that read the same memory in the same way, such as two of `A.T`.
    key = data.ctypes.data, data.shape, data.strides, data.dtype, copy.dtype
    earlier = _shared_copies.get(key)
    if earlier is not None and _same_bits(earlier, copy):
        return earlier.view()
    _shared_copies[key] = copy
    return copy


def _same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"  # As floats, NaN would differ from itself, and −0 would equal 0.
    return bool(np.array_equal(a.view(bits), b.view(bits)))
