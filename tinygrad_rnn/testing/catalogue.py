"""Cases for every built-in op and cell. The test suite and `tinygrad-rnn check` both run them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tinygrad_rnn.testing.cases import Case, literal
from tinygrad_rnn.testing.extra import hnp, st
from tinygrad_rnn.testing.networks import BUILT_IN, unrolled
from tinygrad_rnn.testing.values import DOMAIN, Domain, Shape, operands, shapes, tensors

Cases: TypeAlias = "st.SearchStrategy[Case]"

POSITIVE = (0.01, 3.0)
# The shortest axis that a case may have. Were it always 0, most cases would be empty.
MIN_SIDE = st.sampled_from([1, 2, 2, 1, 0])


def _shapes(min_dims: int = 0) -> st.SearchStrategy[Shape]:
    return MIN_SIDE.flatmap(lambda side: shapes(min_dims, min_side=side))


@st.composite
def _fitting(
    draw: st.DrawFn,
    expression: str,
    signature: str,
    batch_dims: int = 0,
    domain: Domain | Sequence[Domain] = DOMAIN,
    setup: str = "",
) -> Case:
    inputs = operands(signature, domain, batch_dims=batch_dims, min_side=min(draw(MIN_SIDE), 1))
    return Case(expression, draw(inputs), setup)


def _unary(expression: str, domain: Domain = DOMAIN, setup: str = "") -> Cases:
    return tensors(_shapes(), domain).map(lambda x: Case(expression, [x], setup))


def _binary(body: str, domain: Domain | Sequence[Domain] = DOMAIN) -> Cases:
    return _fitting(f"lambda a, b: {body}", "(),()", 3, domain)


def _steering(condition: str) -> Cases:
    """An op with no slope has no rule to check, but the gradient must pass around it."""
    return _binary(f"tg.where({condition}, a * b, a + b)")


@st.composite
def _reduction(draw: st.DrawFn, op: str, *, keepdims: bool = True) -> Case:
    shape = draw(_shapes())
    axis: Any = draw(_axis(len(shape) or 1) | st.none() | hnp.valid_tuple_axes(len(shape)))
    if op in ("max", "min") and shape:  # nothing has no largest element
        reduced = np.zeros(len(shape), bool)
        reduced[slice(None) if axis is None else np.array(axis, int)] = True
        shape = tuple(max(n, 1) if gone else n for n, gone in zip(shape, reduced, strict=True))
    options = f"axis={axis}" + f", keepdims={draw(st.booleans())}" * keepdims
    return Case(f"lambda x: tg.{op}(x, {options})", [draw(tensors(shape))])


def _axis(ndim: int) -> st.SearchStrategy[int]:
    return st.integers(-ndim, ndim - 1)


@st.composite
def _rearranged(draw: st.DrawFn, op: str) -> Case:
    shape = draw(_shapes())
    ndim, setting = len(shape), "axes" if op == "transpose" else "shape"
    order = draw(st.permutations(range(ndim)))
    choices: dict[str, list[Any]] = {
        "transpose": [tuple(order), None, tuple(axis - ndim for axis in order)],
        "reshape": [(1, *[shape[axis] for axis in order]), -1, shape[::-1]],
        "broadcast_to": [(2, *shape), tuple(3 if n == 1 else n for n in shape), (0, *shape)],
    }
    chosen = draw(st.sampled_from(choices[op]))
    return Case(f"lambda x: tg.{op}(x, {setting}={chosen})", [draw(tensors(shape))])


@st.composite
def _joined(draw: st.DrawFn, op: str) -> Case:
    shape = list(draw(_shapes(op == "concat")))
    axis, parts = draw(_axis(len(shape) + (op == "stack"))), []
    for _ in range(draw(st.integers(1, 3))):
        if op == "concat":
            shape[axis] = draw(st.sampled_from([1, 2, 0]))
        parts.append(draw(tensors(tuple(shape))))
    parts += parts[:1] * draw(st.booleans())  # the same Tensor twice
    return Case(f"lambda *parts: tg.{op}(parts, axis={axis})", parts)


def _keys(shape: Shape) -> st.SearchStrategy[Any]:
    """Slices, masks, index arrays with repeats, and a slice beside an index array."""
    keys: list[Any] = [hnp.basic_indices(shape, allow_newaxis=True), hnp.arrays(bool, shape[:1])]
    if all(shape):
        picks = hnp.integer_array_indices(shape, result_shape=shapes(1, 2))
        keys += [picks, picks.map(lambda key: (..., key[-1]))]
    return st.one_of(keys)


@st.composite
def _indexed(draw: st.DrawFn) -> Case:
    shape = draw(_shapes(1))
    reads = [f"x[{literal(key)}]" for key in draw(st.lists(_keys(shape), min_size=1, max_size=2))]
    return Case(f"lambda x: [{', '.join(reads)}]", [draw(tensors(shape))])


@st.composite
def _scattered(draw: st.DrawFn) -> Case:
    """Scattering is what the backward pass of indexing records."""
    reading = draw(_indexed())
    (x,) = reading.inputs
    pieces = [draw(tensors(read.shape)) for read in reading(x)]
    pull_back = f"tg.vjp({reading.expression}, np.zeros({x.shape}))[1]"
    return Case(f"lambda *pieces: {pull_back}(list(pieces))", pieces)


@st.composite
def _classified(draw: st.DrawFn) -> Case:
    rows, classes = draw(_shapes())[:2], draw(st.integers(1, 3))
    ignored = draw(st.sampled_from([None, -100, 0]))
    labels = st.sampled_from([*range(classes), *[ignored] * (ignored is not None)])
    inputs = draw(tensors((*rows, classes))), draw(hnp.arrays(int, rows, elements=labels))
    return Case(f"lambda x, targets: tg.cross_entropy(x, targets, ignore_index={ignored})", inputs)


def _importing(module: str, op: str) -> str:
    return f"from tinygrad_rnn.engine.ops.{module} import {op}"


OPS: dict[str, Cases] = {
    "add": _binary("a + b"),
    "subtract": _binary("a - b"),
    "hadamard": _binary("a * b"),
    "divide": _binary("a / b", [DOMAIN, POSITIVE]) | _binary("a / b", [DOMAIN, (-3, -0.01)]),
    "negative": _unary("lambda x: -x"),
    "power": _binary("a ** b", [POSITIVE, DOMAIN])
    | _binary("a ** b", [DOMAIN, st.integers(0, 3)])
    | st.sampled_from([2, 3, 1, 0, -1, 0.5]).flatmap(lambda p: _unary(f"lambda x: x ** {p}")),
    **{op: _unary(f"tg.{op}") for op in ("exp", "sin", "cos", "tanh", "sigmoid", "abs", "relu")},
    **{op: _unary(f"tg.{op}", POSITIVE) for op in ("log", "sqrt")},
    **{op: _binary(f"tg.{op}(a, b)") for op in ("maximum", "minimum")},
    "where": _fitting("lambda c, a, b: tg.where(c > 0, a, b)", "(),(),()", 3),
    "astype": _unary("lambda x: x.astype(np.float32)") | _unary("lambda x: x.astype(float)"),
    "identity": _unary("identity", setup=_importing("elementwise", "identity")),
    "outer": _fitting("tg.outer", "(m),(n)"),
    "matmul": _fitting("tg.matmul", "(m,k),(k,n)", 2)
    | _fitting("tg.matmul", "(m?,k),(k,n?)")
    | _fitting("tg.matmul", "(k),(b,k,n)")
    | _fitting("tg.matmul", "(b,m,k),(k)"),
    "linear": st.one_of(
        [
            _fitting("tg.linear", f"({batch}n),(m,n){bias}")
            for batch in ("", "b,", "t,b,")
            for bias in (",(m)", "")
        ]
    ),
    **{op: _reduction(op) for op in ("sum", "mean", "max", "min")},
    **{op: _reduction(op, keepdims=False) for op in ("softmax", "log_softmax")},
    **{op: _rearranged(op) for op in ("reshape", "transpose", "broadcast_to")},
    **{op: _joined(op) for op in ("concat", "stack")},
    "getitem": _indexed(),
    "scatter": _scattered(),
    "cross_entropy": _classified(),
    "less": _steering("a < b"),
    "less_equal": _steering("a <= b"),
    "equal": _steering("tg.sign(a) == tg.sign(b)"),
    "not_equal": _steering("tg.sign(a) != tg.sign(b)"),
    "bitwise_and": _steering("(a > 0) & (b > 0)"),
    "bitwise_or": _steering("(a > 0) | (b > 0)"),
    "invert": _steering("~(a > 0)"),
    "sign": _binary("tg.sign(a) * b"),
    "argmax": _fitting("lambda x: x[tg.argmax(x)]", "(3)"),
    "random_like": _steering("tg.random_like(a, rng=np.random.default_rng(0)) < 0.5"),
    "require": _unary(
        "lambda x: require(x > 0, x, message='{} is not positive') * x",
        POSITIVE,
        _importing("logic", "require"),
    ),
}

CELLS: dict[str, Cases] = {
    " ".join([kind.__name__, *[f"{k}={v}" for k, v in options.items()]]): unrolled(kind, **options)
    for kind, options in BUILT_IN
}
