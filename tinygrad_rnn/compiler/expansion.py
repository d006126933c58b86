"""Rewrite composite ops in basic ones, so that later stages have few to know.

There is no table of what `softmax` or a user's op consists of. NumPy's functions on Tensors are
ops, so running an op's own forward function on Tensors records its parts.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_rnn.compiler.captured import TYPE_TESTS
from tinygrad_rnn.compiler.recording import outcome, record
from tinygrad_rnn.compiler.simplifying import drop_dead, simplify
from tinygrad_rnn.compiler.style import Style
from tinygrad_rnn.compiler.tape import LOOP_OPS, Entry, Shape, Tape, is_built_in
from tinygrad_rnn.engine.graph import Array, Value
from tinygrad_rnn.engine.modes import no_grad
from tinygrad_rnn.engine.ops import (
    elementwise,
    essentials,
    indexing,
    logic,
    losses,
    products,
    reductions,
    row_losses,
    shapes,
)
from tinygrad_rnn.engine.ops.essentials import concat
from tinygrad_rnn.engine.ops.indexing import (
    ARRAY,
    Pattern,
    SparseGradient,
    dense_sum,
    sparse_gradients_in,
)
from tinygrad_rnn.engine.ops.reductions import Axis
from tinygrad_rnn.engine.ops.shapes import stack
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.tensor import as_tensor

Recipe = Callable[..., Value]  # It computes an op from others, or returns None to keep the op.


def _matmul_of_matrices(a: Value, b: Value) -> Value:
    """A product of vectors, or of a batch with one matrix, as a product of two matrices."""
    is_one_already = a.ndim == b.ndim == 2 and a.dtype == b.dtype
    if b.ndim > 2 or is_one_already:
        return None
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = as_tensor(a, dtype), as_tensor(b, dtype)
    rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
    product = b.reshape(1, b.size) @ rows.T if b.ndim == 1 else rows @ b
    return product.reshape(a.shape[:-1] + b.shape[1:])


def _simple_power(x: Value, p: Value) -> Value:
    if type(p) not in (int, float) or x.dtype.kind != "f":
        return None
    if p == 1:
        return x
    if p == 2:
        return x * x
    return np.sqrt(x) if p == 0.5 else None


def _long_sum_in_float64(x: Value, axis: Axis, keepdims: bool) -> Value:
    # NumPy adds in pairs to keep rounding small. One running total needs more digits for that.
    if x.dtype != np.float32 or x.ndim == 0:
        return None
    if axis is None:
        is_long = x.size >= 2**12
    else:  # NumPy pairs only along the last axis, where the machine adds a block at a time.
        is_long = x.ndim - 1 in normalize_axis_tuple(axis, x.ndim) and x.shape[-1] >= 2**16
    if not is_long:
        return None
    return x.astype(np.float64).sum(axis=axis, keepdims=keepdims).astype(np.float32)


def _minus_one_hot_as_scatter(x: Value, classes: Value) -> Value:
    """The op's own function changes an array in place, which a tape cannot do."""
    count = np.size(classes)
    rows = x.reshape(count, x.shape[-1])
    places = np.arange(count), np.reshape(classes, count)
    ones = SparseGradient(np.full(count, -1, x.dtype), (ARRAY, ARRAY), places)
    return dense_sum([SparseGradient(rows, (), ()), ones], rows.shape).reshape(x.shape)


def _scatter_as_sums(*args: Value, patterns: Sequence[Pattern], shape: Shape) -> Value:
    """Add the gradients that land on one place. If the places then tile an axis, join them."""
    if any(ARRAY in pattern for pattern in patterns):
        return None
    by_place: dict[str, list[SparseGradient]] = {}
    for part in sparse_gradients_in(args, patterns):
        by_place.setdefault(repr(part.pattern), []).append(part)
    parts = [
        SparseGradient(reduce(operator.add, [part.gradient for part in same]), same[0].pattern, ())
        for same in by_place.values()
    ]
    joined = _joined_if_they_tile(parts, shape)
    if joined is not None:
        return joined
    return dense_sum(parts, shape) if len(parts) < len(patterns) else None


def _joined_if_they_tile(parts: list[SparseGradient], shape: Shape) -> Value:
    """The gradients side by side, if their keys cover one axis exactly once. Otherwise None."""
    if not shape or not all(part.pattern for part in parts):
        return None
    axis = len(parts[0].pattern) - 1
    if any(part.pattern[:-1] != (slice(None),) * axis for part in parts):
        return None
    kinds = {type(part.pattern[-1]) for part in parts}
    if kinds not in ({int}, {slice}):
        return None

    def positions(part: SparseGradient) -> list[int]:
        return list(np.atleast_1d(np.arange(shape[axis])[part.pattern[-1]]))

    parts = sorted(parts, key=positions)
    if [i for part in parts for i in positions(part)] != list(range(shape[axis])):
        return None
    join = stack if kinds == {int} else concat
    return join([part.gradient for part in parts], axis)


_RECIPES: dict[Any, Recipe] = {
    essentials.matmul: _matmul_of_matrices,
    products.outer: lambda a, b: a.reshape(1, a.size).T @ b.reshape(1, b.size),
    elementwise.power: _simple_power,
    reductions.sum: _long_sum_in_float64,
    indexing.scatter: _scatter_as_sums,
    losses.minus_one_hot: _minus_one_hot_as_scatter,
}
# Once their own check has passed, their indexing cannot fail, and need not run unless it is read.
_CHECK_THEIR_INDICES = {essentials.cross_entropy, row_losses.row_cross_entropy}
_BASIC_MODULES = {module.__name__ for module in (elementwise, indexing, logic, shapes)}
_OTHER_BASIC_OPS = {
    essentials.sigmoid,
    essentials.tanh,
    essentials.hadamard,
    essentials._concat,
    reductions.max,
    reductions.min,
    *LOOP_OPS,
}


def to_basic_ops(entry: Entry) -> Recipe | None:
    op = entry.op
    assert op
    if op in _RECIPES:
        return _RECIPES[op]
    basic = op.__module__ in _BASIC_MODULES or op in _OTHER_BASIC_OPS
    return None if basic or not op.pure else op.forward


def expand(tape: Tape, recipe_for: Callable[[Entry], Recipe | None] = to_basic_ops) -> None:
    """Replace every entry that has a recipe by the ops that the recipe runs."""
    drop_dead(tape)
    users_templates: dict[_Use, Tape | None] = {}  # A user's op may change from tape to tape.
    effects = dict.fromkeys(tape.effects)
    pending = [entry for entry in tape.entries if entry.op]
    for entry in pending:
        if not entry.op or not (recipe := recipe_for(entry)):
            continue
        use = _use_of(entry, recipe)
        if is_built_in(entry.op):
            template = _built_in_template(use)
        else:
            if use not in users_templates:
                users_templates[use] = _template(use, _examples_for_users_op(entry))
            template = users_templates[use]
        if template:
            copies = _paste(template, entry)
            effects.pop(entry, None)  # The parts that can fail take its place.
            effects |= dict.fromkeys(copies[effect] for effect in template.effects)
            pending += [copies[part] for part in template.entries if part.op]
    tape.effects = list(effects)
    simplify(tape)


class _Kind(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _Use:
    """An op with inputs of certain kinds. Two equal uses consist of the same ops."""

    op: Primitive
    recipe: Recipe
    result: _Kind
    text: str  # Of the next two. As text, 1 and 1.0 stay apart.
    inputs: tuple[Any, ...] = field(compare=False)  # Kinds and Python numbers.
    options: dict[str, Any] = field(compare=False)


def _use_of(entry: Entry, recipe: Recipe) -> _Use:
    assert entry.op
    inputs = [_Kind(x.shape, x.dtype) if type(x) is Entry else x for x in entry.inputs]
    described = [(x.shape, x.dtype.char) if type(x) is _Kind else x for x in inputs]
    settings = entry.options
    if not is_built_in(entry.op):
        settings = {name: id(setting) for name, setting in settings.items()}
    result = _Kind(entry.shape, entry.dtype)
    return _Use(entry.op, recipe, result, repr((described, settings)), tuple(inputs), entry.options)


@lru_cache(maxsize=256)
def _built_in_template(use: _Use) -> Tape | None:
    """Any values show what it consists of: ones for floats, and zeros for indices."""
    kinds = [x for x in use.inputs if type(x) is _Kind]
    examples = [np.broadcast_to(np.array(x.dtype.kind == "f", x.dtype), x.shape) for x in kinds]
    return _template(use, examples)


def _examples_for_users_op(entry: Entry) -> list[Array]:
    """Its floats are random, because values such as zeros could hide a difference."""
    draw = np.random.default_rng(0).standard_normal
    examples = []
    for x in entry.sources:
        if x.dtype.kind == "f":
            examples.append(np.asarray(draw(x.shape), x.dtype))
        else:
            examples.append(np.zeros(x.shape, x.dtype) if x.example is None else x.example)
    return examples


def _template(use: _Use, examples: list[Array]) -> Tape | None:
    """The recipe's tape, if it runs on Tensors and gives what the op gives."""
    is_users = not is_built_in(use.op)
    if is_users and _may_tell_tensors_apart(use.op.forward):
        return None

    def run(*tensors: Value) -> Value:
        given = iter(tensors)
        inputs = [next(given) if type(x) is _Kind else x for x in use.inputs]
        with no_grad():
            return use.recipe(*inputs, **use.options)

    try:
        with np.errstate(all="ignore"):
            template = record(run, examples)
            if is_users:
                (on_tensors,) = outcome(run, examples, Style())
                on_arrays = run(*[x.copy() for x in examples])
                if not np.allclose(on_tensors, on_arrays, rtol=1e-4, equal_nan=True):
                    return None
    except Exception:  # It needs real arrays, so it stays one call to NumPy.
        return None
    if template.result_tree is not ... or template.reads or template.writes:
        return None
    (result,) = template.results
    if (result.shape, result.dtype) != use.result:
        return None
    if use.recipe is use.op.forward and result.op is use.op:
        return None  # On Tensors, its NumPy function is the op itself.
    if use.op in _CHECK_THEIR_INDICES:
        template.effects = [effect for effect in template.effects if effect.op is logic.require]
    for argument in template.arguments:
        argument.example = None
    simplify(template)
    return template


def _may_tell_tensors_apart(forward: Recipe) -> bool:
    """Whether it asks for a type or catches an error, and so may act otherwise on Tensors."""
    code = getattr(forward, "__code__", None)
    return not code or bool(code.co_exceptiontable or TYPE_TESTS.intersection(code.co_names))


def _paste(template: Tape, entry: Entry) -> dict[Entry, Entry]:
    copies = dict(zip(template.arguments, entry.sources, strict=True))
    for part in template.entries:
        if part.constant:
            copies[part] = replace(part)
        elif part.op:
            copy = entry.beside(part.op, [copies.get(x, x) for x in part.inputs], part.shape)
            copy.options, copy.dtype = part.options, part.dtype
            copies[part] = copy
    entry.become(copies[template.results[0]])
    return copies
