"""The loop that runs every tape. `instructions` says what its input means.

A function that takes a vector `zero` is compiled once for each dtype and width that it is given.
"""

# mypy: disable-error-code="untyped-decorator"

import hashlib
import sys
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types

from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native import lanes
from tinygrad_rnn.compiler.native.lanes import elements, load, multiply_add, splat, store
from tinygrad_rnn.engine.ops import elementwise, logic

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
routine = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
inlined = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)

float32s, float64s = lanes.pointer_to(types.float32), lanes.pointer_to(types.float64)
int64s, int32s, uint8s = map(lanes.pointer_to, (types.int64, types.int32, types.uint8))
wide32, narrow32 = (lanes.zeros_of(types.float32, code.BLOCK // n) for n in (4, 8))
wide64, narrow64 = (lanes.zeros_of(types.float64, code.BLOCK // n) for n in (8, 16))
apply, add = lanes.switch(code.KERNELS), lanes.kernel(np.add)
fold_sum, fold_max, fold_min = (
    lanes.fold(op.forward, start) for _, op, start in code.REDUCTIONS.values()
)


@routine
def _read_one_by_one(address: int, stride: int, dtype: int, n: int, out: Any) -> None:
    for i in range(n):
        at = address + i * stride
        if dtype == code.FLOAT32:
            out[i] = float32s(at)[0]
        elif dtype == code.FLOAT64:
            out[i] = float64s(at)[0]
        elif dtype == code.INT64:
            out[i] = int64s(at)[0]
        elif dtype == code.INT32:
            out[i] = int32s(at)[0]
        else:
            out[i] = uint8s(at)[0]


@routine
def _write_one_by_one(address: int, stride: int, dtype: int, n: int, values: Any) -> None:
    for i in range(n):
        at = address + i * stride
        if dtype == code.FLOAT32:
            float32s(at)[0] = values[i]
        elif dtype == code.FLOAT64:
            float64s(at)[0] = values[i]
        else:
            uint8s(at)[0] = values[i]


@inlined
def _fetch(zero: Any, link: Any, address: int, n: int, spare: int) -> Any:
    access = link[1]
    if access == code.ADJACENT:
        return load(zero, elements(zero, address))
    if access == code.REPEATED:
        return splat(zero, elements(zero, address))
    if access == code.ONE_BY_ONE:
        _read_one_by_one(address, link[4], link[5], n, elements(zero, spare))
        return load(zero, elements(zero, spare))
    if link[5] == code.FLOAT32:
        return load(zero, float32s(address))
    return load(zero, float64s(address)) if link[5] == code.FLOAT64 else load(zero, uint8s(address))


@inlined
def _put(value: Any, link: Any, address: int, n: int, spare: int) -> None:
    if link[1] == code.ADJACENT:
        store(value, elements(value, address), n)
    elif link[1] == code.CONVERTED and link[5] == code.FLOAT64:
        store(value, float64s(address), n)
    elif link[1] == code.CONVERTED and link[5] == code.FLOAT32:
        store(value, float32s(address), n)
    elif link[1] == code.CONVERTED:
        store(value, uint8s(address), n)
    else:
        store(value, elements(value, spare), code.BLOCK)
        _write_one_by_one(address, link[4], link[5], n, elements(value, spare))


@inlined
def _block(zero: Any, first: int, end: int, row: int, column: int, n: int, spare: int) -> None:
    """Take `n` elements through the links that lie between two addresses."""
    value = zero
    at = first
    while at < end:
        link = int64s(at)
        at += 8 * code.LINK
        action, address = link[0], link[2] + row * link[3] + column * link[4]
        if action < code.WHERE:
            value = apply(action, value, _fetch(zero, link, address, n, spare))
        elif action == code.STORE:
            _put(value, link, address, n, spare)
        elif action == code.WHERE:  # its second operand is in the next link
            chosen, link = _fetch(zero, link, address, n, spare), int64s(at)
            at += 8 * code.LINK
            address = link[2] + row * link[3] + column * link[4]
            value = lanes.select(value, chosen, _fetch(zero, link, address, n, spare))
        else:
            total = elements(zero, address)
            if action == code.SUM:
                total[0] += fold_sum(value, n)
            elif action == code.MAX:
                total[0] = np.maximum(total[0], fold_max(value, n))
            else:
                total[0] = np.minimum(total[0], fold_min(value, n))


@routine
def _chain(wide: Any, narrow: Any, at: int, spare: int) -> None:
    word = int64s(at)
    width, rows, columns = code.BLOCK // word[1], word[2], word[3]
    first = at + 8 * code.CHAIN_HEADER
    end = first + 8 * code.LINK * word[4]
    for row in range(rows):
        column = 0
        while column + width <= columns:
            _block(wide, first, end, row, column, width, spare)
            column += width
        while column < columns:
            _block(narrow, first, end, row, column, min(columns - column, width // 2), spare)
            column += width // 2


@routine
def _product(zero: Any, at: int) -> None:
    """C = A B, a tile at a time. Four running sums keep the multipliers busy."""
    word = int64s(at)
    size, m, n, k = word[1], word[2], word[3], word[4]
    a_row, a_column, b_row, c_row = word[6], word[7], word[9], word[11]
    width = code.BLOCK // 2 // size
    j = 0
    while j < n:
        left, i = min(n - j, width), 0
        while i < m:
            a, b, c = word[5] + i * a_row, word[8] + j * size, word[10] + i * c_row + j * size
            s0 = s1 = s2 = s3 = zero
            if i + 4 <= m:  # one sum for each of four rows
                for _ in range(k):
                    row = load(zero, elements(zero, b))
                    s0 = multiply_add(splat(zero, elements(zero, a)), row, s0)
                    s1 = multiply_add(splat(zero, elements(zero, a + a_row)), row, s1)
                    s2 = multiply_add(splat(zero, elements(zero, a + 2 * a_row)), row, s2)
                    s3 = multiply_add(splat(zero, elements(zero, a + 3 * a_row)), row, s3)
                    a, b = a + a_column, b + b_row
                store(s0, elements(zero, c), left)
                store(s1, elements(zero, c + c_row), left)
                store(s2, elements(zero, c + 2 * c_row), left)
                store(s3, elements(zero, c + 3 * c_row), left)
                i += 4
            else:  # one row, its terms dealt out to the four sums in turn
                for _ in range(k):
                    term = multiply_add(
                        splat(zero, elements(zero, a)), load(zero, elements(zero, b)), s0
                    )
                    s0, s1, s2, s3 = s1, s2, s3, term
                    a, b = a + a_column, b + b_row
                store(add(add(s0, s1), add(s2, s3)), elements(zero, c), left)
                i += 1
        j += width


@routine
def _move_rows(zero: Any, at: int) -> bool:
    """Gather or scatter. The only addresses that come from data, so each index is checked."""
    word = int64s(at)
    size, rows, length = word[1], word[5], word[6]
    width = code.BLOCK // 2 // size
    for i in range(word[2]):
        index = int64s(word[3])[i]
        if index < -rows or index >= rows:
            return False
        table, out = word[4] + (index + rows * (index < 0)) * word[7], word[8] + i * word[9]
        for j in range(0, length, width):
            here, there = elements(zero, table + j * size), elements(zero, out + j * size)
            if word[0] == code.GATHER:
                store(load(zero, here), there, length - j)
            else:
                store(add(load(zero, here), load(zero, there)), here, length - j)
    return True


def _sources_digest() -> str:
    """Numba's cache sees changes to this file only, but the kernels come from others too."""
    files = [Path(str(module.__file__)) for module in (code, lanes, elementwise, logic)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _compile(digest: str) -> Any:
    @numba.njit(cache=True, nogil=True, **_OPTIONS)
    def run(at: int, spare: int) -> bool:
        """Run from an address to the next STOP. False means that a check or an index failed."""
        digest  # noqa: B018 (what a function closes over is part of its key in the cache)
        before = lanes.flush_denormals(False)
        word, ok = int64s(at), True
        while ok and word[0] != code.STOP:
            single = word[1] == 4
            if word[0] == code.CHAIN:
                if single:
                    _chain(wide32(0), narrow32(0), at, spare)
                else:
                    _chain(wide64(0), narrow64(0), at, spare)
                at += 8 * (code.CHAIN_HEADER + code.LINK * word[4])
            elif word[0] == code.PRODUCT:
                _product(narrow32(0), at) if single else _product(narrow64(0), at)
                at += 8 * 12
            elif word[0] == code.REQUIRE:
                for i in range(word[2]):
                    ok &= uint8s(word[1])[i] != 0
                at += 8 * 3
            elif word[0] == code.FLUSH:
                lanes.flush_denormals(word[1] != 0)
                at += 8 * 2
            else:
                ok = _move_rows(narrow32(0), at) if single else _move_rows(narrow64(0), at)
                at += 8 * 10
            word = int64s(at)
        lanes.flush_denormals(before)
        return ok

    def announce(event: Any) -> None:
        if event.data["dispatcher"] is run:
            print(
                "tinygrad_rnn: compiling the replay loop; later runs load it from disk.",
                file=sys.stderr,
            )

    listener = numba.core.event.TimingListener()
    listener.on_start = announce
    listener.on_end = lambda event: None
    with numba.core.event.install_listener("numba:compile", listener):
        return run.compile((types.int64, types.int64))


run = _compile(_sources_digest())
