"""Recognising and building matrix products and sums, for the passes that rearrange them."""

from __future__ import annotations

from tinygrad_rnn.compiler.tape import Entry, Shape, Users
from tinygrad_rnn.engine.ops.elementwise import add
from tinygrad_rnn.engine.ops.essentials import matmul
from tinygrad_rnn.engine.ops.shapes import reshape, transpose

MAX_STACKED_TERM = 1024  # In elements. Up to this size, keeping every term of a sum is cheap.


def is_product(entry: Entry) -> bool:
    return entry.op is matmul and all(len(x.shape) == 2 for x in entry.inputs)


def product_of(at: Entry, a: Entry, b: Entry) -> Entry:
    return at.beside(matmul, (a, b), (a.shape[0], b.shape[1]))


def reshaped(at: Entry, x: Entry, shape: Shape) -> Entry:
    if x.shape == shape:
        return x
    made = at.beside(reshape, (x,), shape, shape=shape)
    made.dtype = x.dtype
    return made


def transposed(x: Entry) -> Entry:
    return x.sources[0] if x.is_transpose else x.beside(transpose, (x,), x.shape[::-1], axes=None)


def is_plain_sum(entry: Entry) -> bool:
    """Whether it adds two floats of its own shape and dtype."""
    if entry.op is not add or entry.dtype.kind != "f":
        return False
    kind = entry.shape, entry.dtype
    return all(type(x) is Entry and (x.shape, x.dtype) == kind for x in entry.inputs)


def is_partial_sum(entry: Entry, users: Users) -> bool:
    """Whether it is a sum that only a larger sum reads."""
    user, *others = users[entry]
    if others or user is None or user.loop != entry.loop:
        return False
    return is_plain_sum(entry) and is_plain_sum(user)


def terms_of(total: Entry, users: Users) -> list[Entry]:
    """The terms of a sum of sums, from left to right."""
    terms = []
    pending = list(reversed(total.inputs))
    while pending:
        term = pending.pop()
        if is_partial_sum(term, users):
            pending.extend(reversed(term.inputs))
        else:
            terms.append(term)
    return terms


def without_reshaping(term: Entry, users: Users) -> Entry | None:
    """What a term is before it is reshaped, or None if something besides the sum reads it."""
    if len(users[term]) > 1:
        return None
    if term.op is reshape:
        return without_reshaping(term.inputs[0], users)
    if term.is_transpose:  # (A B)ᵀ = Bᵀ Aᵀ, as in the gradient of `x @ W.T`.
        inner = without_reshaping(term.inputs[0], users)
        if inner and is_product(inner) and inner.shape == term.shape[::-1]:
            a, b = inner.inputs
            return product_of(inner, transposed(b), transposed(a))
    return term
