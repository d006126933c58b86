"""Turn many small matrix products into few large ones, by three identities:

    A B₁, A B₂       are the column blocks of  A [B₁ | B₂]     the gates of one step
    A₁ B, A₂ B       are the row blocks of     [A₁; A₂] B      inputs that need no state
    A₁ B₁ + A₂ B₂    is                        [A₁ | A₂] [B₁; B₂]   a weight's gradient

The joins look costly, but the native replay computes each part in its place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import accumulate

from tinygrad_rnn.compiler.loops.hoisting import (
    move_first_terms_before,
    move_products_before,
    move_sums_after,
)
from tinygrad_rnn.compiler.ordering import after_their_inputs, put_in_running_order
from tinygrad_rnn.compiler.patterns import (
    MAX_STACKED_TERM,
    is_partial_sum,
    is_plain_sum,
    is_product,
    product_of,
    reshaped,
    terms_of,
    transposed,
    without_reshaping,
)
from tinygrad_rnn.compiler.simplifying import simplify
from tinygrad_rnn.compiler.tape import Entry, Loop, Shape, Tape, Users
from tinygrad_rnn.engine.ops import reductions
from tinygrad_rnn.engine.ops.elementwise import add
from tinygrad_rnn.engine.ops.essentials import _concat
from tinygrad_rnn.engine.ops.indexing import getitem
from tinygrad_rnn.engine.ops.shapes import reshape

_MAX_SHARED_OPERANDS = 64  # Each costs a pass over the tape.


def merge_products(tape: Tape) -> None:
    if not tape.has_users_effects:  # Merging reorders, and the order of their effects may matter.
        # Each pass says whether it changed anything. The tape is simplified after each round.
        rounds: list[list[Callable[[Tape], bool]]] = [
            [
                move_products_before,
                move_first_terms_before,
                move_sums_after,
                _merge_by_left_operand,
            ],
            [_merge_by_left_operand],
            [partial(_merge_by_right_operand, weights=True)],
            [_merge_sums],
            [partial(_merge_by_right_operand, weights=False), _drop_unread_columns],
        ]
        for passes in rounds:
            changed = [improve(tape) for improve in passes]
            if any(changed):
                simplify(tape)
    put_in_running_order(tape)


def _block(at: Entry, x: Entry, axis: int, start: int, stop: int) -> Entry:
    shape = (stop - start, x.shape[1]) if axis == 0 else (x.shape[0], stop - start)
    return at.beside(getitem, (x,), shape, pattern=(slice(None),) * axis + (slice(start, stop),))


def _joined(at: Entry, parts: list[Entry], axis: int) -> Entry:
    if all(part.is_transpose for part in parts):
        return transposed(_joined(at, [part.inputs[0] for part in parts], 1 - axis))
    length, width = sum(part.shape[axis] for part in parts), parts[0].shape[1 - axis]
    return at.beside(_concat, parts, (width, length) if axis else (length, width), axis=axis)


def _merge(group: list[Entry], axis: int) -> None:
    """Compute products that differ in one operand as blocks of one, along `axis`."""
    first = group[0]
    operands = list(first.inputs)
    operands[axis] = _joined(first, [product.inputs[axis] for product in group], axis)
    whole = product_of(first, *operands)
    ends = [0, *accumulate(product.shape[axis] for product in group)]
    for i, product in enumerate(group):
        product.become(_block(product, whole, axis, ends[i], ends[i + 1]))


def _sharing(tape: Tape, side: int) -> list[list[Entry]]:
    """Groups of products with one operand in common, which are in and after the same loops."""
    by_operand = defaultdict(list)
    for product in filter(is_product, tape.entries):
        by_operand[product.loop, product.inputs[side]].append(product)
    groups = [group for group in by_operand.values() if len(group) > 1]
    if all(group[0].loop for group in groups) or not tape.has_loops:
        return groups

    # A product that a loop needs cannot be computed together with one that needs the loop.
    after: dict[Entry, frozenset[Loop | None]] = {}
    for entry in after_their_inputs([product for group in groups for product in group]):
        after[entry] = frozenset([entry.ends_loop]).union(*[after[x] for x in entry.sources])
    by_loops = defaultdict(list)
    for number, group in enumerate(groups):
        for product in group:
            by_loops[number, product.loop or after[product]].append(product)
    return [group for group in by_loops.values() if len(group) > 1]


def _merge_by_left_operand(tape: Tape) -> bool:
    fixed, merged = tape.independent_of_arguments(), False
    for group in _sharing(tape, side=0):
        with_weights = [
            product for product in group if product.inputs[1] in fixed or _is_outside(product, 1)
        ]
        # Were the left operand fixed too, one right operand might depend on another product.
        if len(with_weights) > 1 and group[0].inputs[0] not in fixed:
            _merge(with_weights, axis=1)
            merged = True
    return merged


def _is_outside(product: Entry, side: int) -> bool:
    """Whether the product is in a loop, and this operand is the same at every step."""
    return bool(product.loop) and not product.inputs[side].loop


def _merge_by_right_operand(tape: Tape, *, weights: bool) -> bool:
    fixed, merged = tape.independent_of_arguments(), False
    groups = [g for g in _sharing(tape, side=1) if (g[0].inputs[1] in fixed) == weights]
    for group in sorted(groups, key=len, reverse=True)[:_MAX_SHARED_OPERANDS]:
        if merged:
            simplify(tape)  # Finding independent products needs the entries in their new order.
        independent = _independent_sets(tape, set(group))
        for products in independent:
            _merge(sorted(products, key=_in_time), axis=0)
        merged = bool(independent)
    return merged


def _independent_sets(tape: Tape, members: set[Entry]) -> list[list[Entry]]:
    """Sets of two or more members of which none depends on another.

    An entry's depth is the largest number of members on any path that leads to it. A member that
    depends on another is deeper, so members of equal depth are independent.
    """
    depth: dict[Entry, int] = {}
    by_depth: dict[int, list[Entry]] = defaultdict(list)
    for entry in tape.entries:
        if by_depth:  # Before the first member, every depth is 0.
            depth[entry] = max([depth.get(x, 0) for x in entry.inputs], default=0)
        if entry in members:
            depth[entry] = depth.get(entry, 0) + 1
            by_depth[depth[entry]].append(entry)
    return [level for level in by_depth.values() if len(level) > 1]


def _in_time(entry: Entry) -> int:
    """Joins in one order are found to be the same join, and are made once."""
    return entry.step or 0


def _merge_sums(tape: Tape) -> bool:
    users, changed = tape.users(), False
    for total in [e for e in tape.entries if is_plain_sum(e) and not is_partial_sum(e, users)]:
        products: dict[tuple[Shape, Loop | None], list[Entry]] = defaultdict(list)
        others: list[Entry] = []
        for term in sorted(terms_of(total, users), key=_in_time):
            core = without_reshaping(term, users)
            if core and is_product(core):
                products[core.shape, core.loop].append(core)
            else:
                others.append(core or term)
        is_long = len(others) >= 8 and total.size <= MAX_STACKED_TERM
        if not is_long and all(len(group) == 1 for group in products.values()):
            continue
        if is_long:
            others = [_sum_of_rows(total, others)]
        terms = [_sum_of_products(total, group) for group in products.values()] + others
        merged, *rest = [reshaped(total, term, total.shape) for term in terms]
        for term in rest:
            merged = total.beside(add, (merged, term), total.shape)
        total.become(merged)
        changed = True
    return changed


def _sum_of_products(at: Entry, group: list[Entry]) -> Entry:
    if len(group) == 1:
        return group[0]
    left, right = ([product.inputs[side] for product in group] for side in (0, 1))
    return product_of(at, _joined(at, left, axis=1), _joined(at, right, axis=0))


def _sum_of_rows(at: Entry, terms: list[Entry]) -> Entry:
    """A long sum, such as a bias's gradient, as one sum down the rows of a matrix."""

    def rows(term: Entry) -> Entry:
        if term.op is reductions.sum and term.options["axis"] in (0, (0,)):
            x: Entry = term.inputs[0]
            if x.dtype == term.dtype and len(x.shape) == 2:
                return x
        return reshaped(term, term, (1, term.size))

    matrix = _joined(at, [rows(term) for term in terms], axis=0)
    return at.beside(reductions.sum, (matrix,), (at.size,), axis=0, keepdims=False)


def _drop_unread_columns(tape: Tape) -> bool:
    """(A B)[:, s] = A B[:, s]. In the gradient of [h, x], often only h's part is read."""
    users, changed = tape.users(), False
    for product in [entry for entry in tape.entries if is_product(entry)]:
        reader = _only_reader(product, users)
        if reader and reader.op is reshape and reader.shape == product.shape[1:]:
            reader = _only_reader(reader, users)  # A single row is read as a vector.
        if reader and (columns := _columns_read(reader)):
            a, b = product.inputs
            narrow = product_of(product, a, _block(product, b, 1, columns.start, columns.stop))
            reader.become(reshaped(reader, narrow, reader.shape))
            changed = True
    return changed


def _only_reader(entry: Entry, users: Users) -> Entry | None:
    return users[entry][0] if len(users[entry]) == 1 else None


def _columns_read(reader: Entry) -> range | None:
    """The columns in `x[:, start:stop]`, or None for any other entry."""
    if reader.op is not getitem or not reader.options["pattern"]:
        return None
    *rows, last = reader.options["pattern"]
    shape = reader.inputs[0].shape
    if rows != [slice(None)] * (len(shape) - 1) or type(last) is not slice:
        return None
    columns = range(shape[-1])[last]
    return columns if columns.step == 1 else None
