"""The machine's instruction set. Every field is an int64; addresses and strides are in bytes.

Every instruction starts with its kind, its own length, whether results too small for a normal
float round to 0, and the size of its floats. Then come its fields. A program is a list of these:

    SHARED   *shares                 each may run on another thread
    CALL     number, step            control goes to Python for some work, and then comes back
    STOP                             control goes back to Python

A SHARE is a list of these:

    CHAIN    rows, columns, scratch, *links          elementwise ops
    PRODUCT  m, n, k, a, a's two strides, b, b's row stride, c, c's row stride, tile
    TRANSPOSE  a's rows, a's columns, a, a's row stride, b, b's row stride
    GATHER   count, indices, table, table rows, row length, table stride, out, out stride, shift
    SCATTER  the same, adding each row of `out` into the table
    REQUIRE  address, count                          fail unless all these booleans are true

In either list, these two may enclose the body of a loop. Before each step t, they set every moving
field of the body to first + t · stride:

    LOOP     distance to the REPEAT
    REPEAT   distance back to the body, steps, t, *(the field's index from here, first, stride)

A chain takes a block of elements through all its links while the block stays in registers. Each
link combines that running value with one operand in memory:

    link     action, access, address, row stride, column stride, dtype
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.tape import ELEMENTWISE_OPS
from tinygrad_rnn.engine.ops import elementwise, reductions
from tinygrad_rnn.engine.primitive import Primitive

CHAIN, PRODUCT, TRANSPOSE, GATHER, SCATTER, REQUIRE = range(1, 7)
STOP, SHARED, SHARE, CALL, LOOP, REPEAT = range(7, 13)
FINISHED, FAILED = 0, -1  # How a run ends, unless it is at a CALL.
REGIONS = 6  # The separate pieces of memory that a program uses.
HEADER, LINK = 4, 6  # lengths in fields

# How a link reaches memory. The first two are in the chain's own dtype.
ADJACENT, REPEATED, CONVERTED, ONE_BY_ONE = range(4)
DTYPES = tuple(map(np.dtype, ("float32", "float64", "bool", "int64", "int32", "uint8")))
FLOAT32, FLOAT64, BOOL, INT64, INT32, UINT8 = range(6)

MAX_CHAIN = 64  # ops
BLOCK = 256  # bytes in a chain's widest running value
LINE = 64  # bytes in its narrowest, in a product's narrow tile, and in a line of the cache
MARGIN = 2 * BLOCK  # the buffer's spare end: a read may run past an array, but a write never does


# The ops that take one link. `where` takes two, and `identity` none.
ELEMENTWISE = [op for op in ELEMENTWISE_OPS if op not in (elementwise.where, elementwise.identity)]


def _kernel(op: Primitive, swapped: bool) -> Callable[[Any, Any], Any]:
    def kernel(running: Any, operand: Any) -> Any:
        both = (operand, running) if swapped else (running, operand)
        return op.forward(*both[: len(op.rules)])

    return kernel


# Actions. An op has one for each side that the running value can be on.
LOAD = 0
_SIDES = [(op, bool(side)) for op in ELEMENTWISE for side in range(len(op.rules))]
ACTIONS = {key: action for action, key in enumerate(_SIDES, start=1)}
KERNELS = [lambda running, operand: operand, *(_kernel(*key) for key in _SIDES)]
SQUARE = len(KERNELS)  # With no operand, the running value need not be stored and read back.
KERNELS.append(lambda running, operand: running * running)
WHERE, STORE, SUM, MAX, MIN = range(len(KERNELS), len(KERNELS) + 5)

# A reduction's action along a row, its op between rows, and the value that it starts from.
REDUCTIONS = {
    reductions.sum: (SUM, elementwise.add, 0.0),
    reductions.max: (MAX, elementwise.maximum, -np.inf),
    reductions.min: (MIN, elementwise.minimum, np.inf),
}
