"""The machine's routines, one for each kind of work. `instructions` says what their input means.

A function that takes a vector `zero` is compiled once for each dtype and width that it is given.
"""

# mypy: disable-error-code="untyped-decorator"

from typing import Any

import numba
import numpy as np
from numba import types

from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native import intrinsics
from tinygrad_rnn.compiler.native.intrinsics import (
    elements,
    load,
    multiply_add,
    splat,
    store,
    width_of,
)

OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
routine = numba.njit(no_cpython_wrapper=True, forceinline=False, **OPTIONS)
inlined = numba.njit(no_cpython_wrapper=True, forceinline=True, **OPTIONS)
# Numba optimises all that a function calls once more for that function. This kind is spared that.
pasted = numba.njit(inline="always", **OPTIONS)

float32s, float64s = map(intrinsics.pointer_to, (types.float32, types.float64))
int64s, int32s, uint8s = map(intrinsics.pointer_to, (types.int64, types.int32, types.uint8))
apply, add = intrinsics.switch(code.KERNELS), intrinsics.kernel(np.add)
fold_sum, fold_max, fold_min = (
    intrinsics.fold(op.forward, start) for _, op, start in code.REDUCTIONS.values()
)
_DEPTH = 128  # A product takes this many terms at a time, so that they stay in the cache.


@inlined
def _pick(source: Any, step: int, n: int, out: Any) -> None:
    for i in range(n):
        out[i] = source[i * step]


@routine
def _read_converted(link: Any, address: int, n: int, out: Any, zero: Any) -> None:
    intrinsics.keep_out_of_line(0)
    dtype = link[5]
    if link[1] == code.CONVERTED:
        for i in range(0, n, width_of(zero)):
            at = address + i * link[4]
            target = elements(zero, out + i * (code.LINE // width_of(zero)))
            if dtype == code.FLOAT32:
                store(load(zero, float32s(at)), target, code.LINE)
            elif dtype == code.FLOAT64:
                store(load(zero, float64s(at)), target, code.LINE)
            else:
                store(load(zero, uint8s(at)), target, code.LINE)
        return
    values, stride = elements(zero, out), link[4]
    if dtype == code.FLOAT32:
        _pick(float32s(address), stride // 4, n, values)
    elif dtype == code.FLOAT64:
        _pick(float64s(address), stride // 8, n, values)
    elif dtype == code.INT64:
        _pick(int64s(address), stride // 8, n, values)
    elif dtype == code.INT32:
        _pick(int32s(address), stride // 4, n, values)
    else:
        _pick(uint8s(address), stride, n, values)


@routine
def _write_converted(link: Any, address: int, n: int, source: int, zero: Any) -> None:
    intrinsics.keep_out_of_line(0)
    dtype, stride = link[5], link[4]
    step = width_of(zero) if link[1] == code.CONVERTED else 1
    for i in range(0, n, step):
        value = load(zero, elements(zero, source + i * (code.LINE // width_of(zero))))
        at, count = address + i * stride, min(step, n - i)
        if dtype == code.FLOAT32:
            store(value, float32s(at), count)
        elif dtype == code.FLOAT64:
            store(value, float64s(at), count)
        else:
            store(value, uint8s(at), count)


@inlined
def _operand(zero: Any, line: Any, link: Any, address: int, n: int, scratch: int) -> Any:
    """Where a link's operand lies side by side in the chain's dtype: in `scratch` if need be."""
    if link[1] == code.ADJACENT:
        return elements(zero, address)
    if link[1] == code.REPEATED:
        store(splat(zero, elements(zero, address)), elements(zero, scratch), code.BLOCK)
    else:
        _read_converted(link, address, n, scratch, line)
    return elements(zero, scratch)


@inlined
def _block(
    zero: Any, line: Any, at: int, end: int, row: int, column: int, n: int, scratch: int
) -> None:
    """Take `n` elements through the links that lie between two addresses."""
    value = zero
    while at < end:
        link = int64s(at)
        at += 8 * code.LINK
        action, address = link[0], link[2] + row * link[3] + column * link[4]
        if action < code.WHERE:
            value = apply(action, value, _operand(zero, line, link, address, n, scratch), n)
        elif action == code.STORE and link[1] == code.ADJACENT:
            store(value, elements(zero, address), n)
        elif action == code.STORE:
            store(value, elements(zero, scratch), code.BLOCK)
            _write_converted(link, address, n, scratch, line)
        elif action == code.WHERE:  # Its second operand is in the next link.
            chosen, link = load(zero, _operand(zero, line, link, address, n, scratch)), int64s(at)
            at += 8 * code.LINK
            address = link[2] + row * link[3] + column * link[4]
            other = load(zero, _operand(zero, line, link, address, n, scratch))
            value = intrinsics.select(value, chosen, other)
        else:
            total = elements(zero, address)
            if action == code.SUM:
                total[0] += fold_sum(value, n)
            elif action == code.MAX:
                total[0] = np.maximum(total[0], fold_max(value, n))
            else:
                total[0] = np.minimum(total[0], fold_min(value, n))


@routine
def chain(wide: Any, middle: Any, line: Any, at: int) -> None:
    word = int64s(at)
    rows, columns, scratch = word[4], word[5], word[6]
    first, end = at + 8 * 7, at + word[1]
    for row in range(rows):
        for column in range(0, columns, width_of(wide)):
            n = columns - column  # The narrowest block that holds the rest needs the least work.
            if n > width_of(middle):
                _block(wide, line, first, end, row, column, min(n, width_of(wide)), scratch)
            elif n > width_of(line):
                _block(middle, line, first, end, row, column, n, scratch)
            else:
                _block(line, line, first, end, row, column, n, scratch)


@inlined
def _four_rows(
    zero: Any, word: Any, a: int, b: int, c: int, depth: int, n: int, adding: bool
) -> None:
    """One tile of C, with a running sum for each of its rows. That keeps the multipliers busy."""
    a_row, a_column, b_row, c_row = word[8], word[9], word[11], word[13]
    c0, c1 = elements(zero, c), elements(zero, c + c_row)
    c2, c3 = elements(zero, c + 2 * c_row), elements(zero, c + 3 * c_row)
    s0 = s1 = s2 = s3 = zero
    if adding:
        s0, s1, s2, s3 = load(zero, c0), load(zero, c1), load(zero, c2), load(zero, c3)
    for _ in range(depth):
        row = load(zero, elements(zero, b))
        s0 = multiply_add(splat(zero, elements(zero, a)), row, s0)
        s1 = multiply_add(splat(zero, elements(zero, a + a_row)), row, s1)
        s2 = multiply_add(splat(zero, elements(zero, a + 2 * a_row)), row, s2)
        s3 = multiply_add(splat(zero, elements(zero, a + 3 * a_row)), row, s3)
        a, b = a + a_column, b + b_row
    store(s0, c0, n)
    store(s1, c1, n)
    store(s2, c2, n)
    store(s3, c3, n)


@inlined
def _one_row(
    zero: Any, word: Any, a: int, b: int, c: int, depth: int, n: int, adding: bool
) -> None:
    """A tile of one row, whose terms go to four running sums in turn."""
    a_column, b_row = word[9], word[11]
    s0 = load(zero, elements(zero, c)) if adding else zero
    s1 = s2 = s3 = zero
    for _ in range(depth):
        newest = multiply_add(splat(zero, elements(zero, a)), load(zero, elements(zero, b)), s0)
        s0, s1, s2, s3 = s1, s2, s3, newest
        a, b = a + a_column, b + b_row
    store(add(add(s0, s1), add(s2, s3)), elements(zero, c), n)


@inlined
def _column_of_tiles(zero: Any, word: Any, j: int, n: int, done: int, depth: int) -> None:
    """Add `depth` terms to `n` columns of C from `j` on, which have `done` terms so far."""
    size, m, a_row, c_row = word[3], word[4], word[8], word[13]
    a, b, c = word[7] + done * word[9], word[10] + done * word[11] + j * size, word[12] + j * size
    for _ in range(m // 4):
        _four_rows(zero, word, a, b, c, depth, n, done > 0)
        a, c = a + 4 * a_row, c + 4 * c_row
    for _ in range(m % 4):
        _one_row(zero, word, a, b, c, depth, n, done > 0)
        a, c = a + a_row, c + c_row


@routine
def product(wide: Any, line: Any, at: int) -> None:
    """C = A B, a tile at a time. Wide tiles are used where the instruction asks for them."""
    word = int64s(at)
    n, k, has_wide_tiles = word[5], word[6], word[14] > code.LINE
    done = 0
    while done < k:
        depth = k - done if k - done < 3 * _DEPTH else _DEPTH
        j = 0
        while has_wide_tiles and n - j >= width_of(wide):
            _column_of_tiles(wide, word, j, width_of(wide), done, depth)
            j += width_of(wide)
        while j < n:
            _column_of_tiles(line, word, j, n - j, done, depth)
            j += width_of(line)
        done += depth


@routine
def transpose(zero: Any, at: int) -> None:
    """B = Aᵀ, in squares of four by four where they fit, and otherwise one number at a time."""
    word = int64s(at)
    size, rows, columns, a_row, b_row = word[3], word[4], word[5], word[7], word[9]
    for i in range(0, rows, 4):
        for j in range(0, columns, 4):
            a, b = word[6] + i * a_row + j * size, word[8] + j * b_row + i * size
            if i + 4 <= rows and j + 4 <= columns:
                intrinsics.transpose_square(elements(zero, a), a_row, elements(zero, b), b_row)
                continue
            for k in range(min(4, rows - i)):
                for n in range(min(4, columns - j)):
                    elements(zero, b + n * b_row)[k] = elements(zero, a + k * a_row)[n]


@routine
def move_rows(zero: Any, at: int) -> bool:
    """Gather or scatter. The only addresses that come from data, so each index is checked."""
    word = int64s(at)
    size, rows, length = word[3], word[7], word[8]
    for i in range(word[4]):
        index = int64s(word[5])[i]
        if index < -rows or index >= rows:
            return False
        if index < 0:
            index += rows
        table, out = word[6] + index * word[9] + i * word[12], word[10] + i * word[11]
        for j in range(0, length, width_of(zero)):
            here, there = elements(zero, table + j * size), elements(zero, out + j * size)
            if word[0] == code.GATHER:
                store(load(zero, here), there, length - j)
            else:
                store(add(load(zero, here), load(zero, there)), here, length - j)
    return True
