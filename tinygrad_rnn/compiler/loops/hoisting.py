"""Move work out of loops, where it is many small pieces, to where it is one large piece.

    xₜ W  for every t      is a row of   X W,    before the loop    the inputs' products
    Σₜ Aₜᵀ Bₜ              is            Aᵀ B,   after the loop     a weight's gradient

Here X, A and B are the values of all steps, one above the other. Work that needs only the weights
is never in a loop to begin with.
"""

from __future__ import annotations

from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_rnn.compiler.patterns import (
    MAX_STACKED_TERM,
    is_plain_sum,
    is_product,
    product_of,
    reshaped,
    terms_of,
    transposed,
    without_reshaping,
)
from tinygrad_rnn.compiler.tape import Entry, Loop, Tape, Users, final, row, running_sum, stacked
from tinygrad_rnn.engine.ops import reductions
from tinygrad_rnn.engine.ops.elementwise import add
from tinygrad_rnn.engine.ops.indexing import ARRAY, scatter
from tinygrad_rnn.engine.ops.shapes import reshape


def move_products_before(tape: Tape) -> bool:
    """Returns whether it moved anything, as the other passes here do."""
    moved = False
    for product in tape.entries:
        if not product.loop or not is_product(product):
            continue
        x, weights = product.inputs
        if not weights.loop and _is_input(x):
            loop = product.loop
            whole = product_of(product, _rows_of_all_steps(product, x), weights)
            sequence = reshaped(product, whole, (loop.steps, *product.shape))
            product.become(product.beside(row, [sequence], product.shape, loop=loop))
            moved = True
    return moved


def _is_input(x: Entry) -> bool:
    return x.op is row or (x.op is reshape and _is_input(x.inputs[0]))


def move_first_terms_before(tape: Tape) -> bool:
    """If only the last output has a gradient, all the others add zeros to that of the state."""
    users, moved = tape.users(), False
    for state in tape.entries:
        readers = [x for x in users[state] if not x or x.op is not final] if state.next else []
        if len(readers) != 1 or not readers[0] or not is_plain_sum(readers[0]):
            continue
        total = readers[0]
        for term in total.inputs:
            if term.op is row and (first := _only_first_row(term)):
                state.inputs = (first.beside(add, (state.inputs[0], first), state.shape),)
                total.become(state)
                moved = True
    return moved


def _only_first_row(term: Entry) -> Entry | None:
    """The row that the loop reads at its first step, if all the other rows are zeros."""
    (sequence,) = term.inputs
    if not term.loop or sequence.op is not scatter or len(sequence.inputs) != 1:
        return None
    (key,) = sequence.options["patterns"]
    if len(key) != 1 or type(key[0]) is not int:
        return None
    read_first = term.loop.steps - 1 if term.loop.reverse else 0
    values: Entry = sequence.sources[0]
    if key[0] % term.loop.steps != read_first or values.shape != term.shape:
        return None
    return values


def move_sums_after(tape: Tape) -> bool:
    users, moved = tape.users(), False
    for result in [entry for entry in tape.entries if entry.op is final]:
        (total,) = result.inputs
        if total.dtype.kind != "f" or not running_sum(total, users):
            continue
        terms = [term for term in terms_of(total.next, users) if term is not total]
        sums = [x for term in terms if (x := _sum_over_steps(result, term, users))]
        if len(sums) == len(terms):
            (whole,) = total.inputs
            for part in sums:
                whole = result.beside(
                    add, (whole, reshaped(result, part, total.shape)), total.shape
                )
            result.become(whole)
            moved = True
    return moved


def _sum_over_steps(at: Entry, term: Entry, users: Users) -> Entry | None:
    """Σₜ termₜ in any shape, or None if it would take too much memory to keep what that needs."""
    core = without_reshaping(term, users) or term
    if not core.loop:
        return None
    if is_product(core) and all(x.loop for x in core.inputs):
        a, b = core.inputs
        return product_of(
            at, transposed(_rows_of_all_steps(at, transposed(a))), _rows_of_all_steps(at, b)
        )
    if _adds_into_rows(core) and all(x.loop for x in core.inputs):
        parts = [_all_steps(at, x, core.loop) for x in core.inputs]
        return at.beside(scatter, parts, core.shape, **core.options)
    if core.op is reductions.sum and core.inputs[0].dtype == core.dtype and core.inputs[0].shape:
        x, axis = core.inputs[0], core.options["axis"]  # As for a bias, which a batch shares.
        if axis is not None and normalize_axis_tuple(axis, len(x.shape)) == (0,):
            rows = reshaped(
                at, _all_steps(at, x, core.loop), (core.loop.steps * x.shape[0], core.size)
            )
            return at.beside(reductions.sum, [rows], (core.size,), axis=0, keepdims=False)
    if core.size <= MAX_STACKED_TERM:
        terms = _all_steps(at, core, core.loop)
        return at.beside(reductions.sum, [terms], core.shape, axis=0, keepdims=False)
    return None


def _adds_into_rows(entry: Entry) -> bool:
    """Whether it is the gradient of `table[indices]`, as in an embedding."""
    if entry.op is not scatter or entry.options["patterns"] != ((ARRAY,),):
        return False
    return bool(entry.inputs[1].dtype.kind in "iu")


def _all_steps(at: Entry, x: Entry, loop: Loop) -> Entry:
    """The values of an entry at all steps, along a new first axis."""
    shape = (loop.steps, *x.shape)
    if x.op is reshape:
        return reshaped(at, _all_steps(at, x.inputs[0], loop), shape)
    if x.op is row:
        return x.sources[0]
    whole = at.beside(stacked, [x], shape, loop=loop)
    whole.dtype = x.dtype
    return whole


def _rows_of_all_steps(at: Entry, matrix: Entry) -> Entry:
    assert matrix.loop
    rows, columns = matrix.shape
    return reshaped(at, _all_steps(at, matrix, matrix.loop), (matrix.loop.steps * rows, columns))
