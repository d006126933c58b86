"""The machine's instruction set. Every field is an int64; addresses and strides are in bytes.

    STOP                                               hand control back to Python
    CHAIN    bytes, rows, columns, links, *link        elementwise ops, on floats of that size
    PRODUCT  bytes, m, n, k, a, a's two strides, b, b's row stride, c, c's row stride
    GATHER   bytes, count, indices, table, table rows, row length, table stride, out, out stride
    SCATTER  the same, adding each row of `out` into the table
    REQUIRE  address, count                            fail unless all these booleans are true
    FLUSH    on                                        whether tiny results round to 0

A chain takes a block of elements through all its links while the block stays in registers. Each
link combines that running value with one operand in memory:

    link     action, access, address, row stride, column stride, dtype
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.engine.ops import elementwise, logic, reductions
from tinygrad_rnn.engine.primitive import Primitive

STOP, CHAIN, PRODUCT, GATHER, SCATTER, REQUIRE, FLUSH = range(7)
CHAIN_HEADER, LINK = 5, 6  # lengths in fields

# How a link reaches memory. The first two are in the chain's own dtype.
ADJACENT, REPEATED, CONVERTED, ONE_BY_ONE = range(4)
DTYPES = tuple(map(np.dtype, ("float32", "float64", "bool", "int64", "int32", "uint8")))
FLOAT32, FLOAT64, BOOL, INT64, INT32, UINT8 = range(6)

LONGEST_CHAIN = 64  # ops
BLOCK = 128  # bytes in a chain's running value; reading may run this far past an array's end
MARGIN = 4 * BLOCK  # the buffer's spare end, which also covers float64 read into float32

ELEMENTWISE = [
    op
    for module in (elementwise, logic)
    for op in vars(module).values()
    if isinstance(op, Primitive) and op.__module__ == module.__name__
    if len(op.values) <= 2 and not op.settings and op is not elementwise.identity
]


def _kernel(op: Primitive, swapped: bool) -> Callable[[Any, Any], Any]:
    return lambda running, operand: op.forward(
        *((operand, running) if swapped else (running, operand))[: len(op.values)]
    )


# Actions. An op has one for each side that the running value can be on.
LOAD = 0
ACTIONS = {
    key: action
    for action, key in enumerate(
        ((op, bool(side)) for op in ELEMENTWISE for side in range(len(op.values))), start=1
    )
}
KERNELS = [lambda running, operand: operand, *(_kernel(*key) for key in ACTIONS)]
WHERE, STORE, SUM, MAX, MIN = range(len(KERNELS), len(KERNELS) + 5)

# A reduction's action along a row, its op between rows, and the value that it starts from.
REDUCTIONS = {
    reductions.sum: (SUM, elementwise.add, 0.0),
    reductions.max: (MAX, elementwise.maximum, -np.inf),
    reductions.min: (MIN, elementwise.minimum, np.inf),
}
