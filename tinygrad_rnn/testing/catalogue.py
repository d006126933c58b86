"""Cases for every built-in op and cell. The test suite and `tinygrad-rnn check` both run them."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np

from tinygrad_rnn.engine.ops.joining import PAD_MODES
from tinygrad_rnn.testing.cases import Case, literal
from tinygrad_rnn.testing.extra import hnp, st
from tinygrad_rnn.testing.networks import BUILT_IN, unrolled
from tinygrad_rnn.testing.values import DOMAIN, Domain, Shape, operands, shapes, tensors

Cases: TypeAlias = "st.SearchStrategy[Case]"

POSITIVE = (0.01, 3.0)
# The shortest axis that a case may have. Were it always 0, most cases would be empty.
MIN_SIDE = st.sampled_from([1, 2, 2, 1, 0])
COUNT = st.sampled_from([2, 1, 3, 0])  # How many copies, or how wide a border.
# An empty axis has no largest element and no variance.
NEED_AN_ELEMENT = ("max", "min", "var", "std")


def _shapes(min_dims: int = 0) -> st.SearchStrategy[Shape]:
    return MIN_SIDE.flatmap(lambda side: shapes(min_dims, min_side=side))


@st.composite
def _with_signature(
    draw: st.DrawFn,
    expression: str,
    signature: str,
    batch_dims: int = 0,
    domain: Domain | Sequence[Domain] = DOMAIN,
    setup: str = "",
) -> Case:
    """Cases whose inputs fit a signature."""
    min_side = min(draw(MIN_SIDE), 1)  # A longer minimum would rule out broadcasting.
    inputs = operands(signature, domain, batch_dims=batch_dims, min_side=min_side)
    return Case(expression, draw(inputs), setup)


def _unary(expression: str, domain: Domain = DOMAIN, setup: str = "") -> Cases:
    return tensors(_shapes(), domain).map(lambda x: Case(expression, [x], setup))


def _binary(body: str, domain: Domain | Sequence[Domain] = DOMAIN) -> Cases:
    return _with_signature(f"lambda a, b: {body}", "(),()", batch_dims=3, domain=domain)


def _as_condition(condition: str) -> Cases:
    """An op with no slope has no rule to check, but the gradient must pass around it."""
    return _binary(f"tg.where({condition}, a * b, a + b)")


def _axis(ndim: int) -> st.SearchStrategy[int]:
    return st.integers(-ndim, ndim - 1)


@st.composite
def _reduction(draw: st.DrawFn, op: str, *, has_keepdims: bool = True) -> Case:
    shape = draw(_shapes())
    one_axis = _axis(max(len(shape), 1))  # A single number may be reduced along axis 0.
    axis = draw(one_axis | st.none() | hnp.valid_tuple_axes(len(shape)))
    if op in NEED_AN_ELEMENT and shape:
        sides = list(shape)
        reduced = range(len(shape)) if axis is None else np.ravel(axis)
        for each in reduced:
            sides[each] = max(sides[each], 1)
        shape = tuple(sides)
    options = f"axis={axis}"
    if has_keepdims:
        options += f", keepdims={draw(st.booleans())}"
    return Case(f"lambda x: tg.{op}(x, {options})", [draw(tensors(shape))])


@st.composite
def _rearranged(draw: st.DrawFn, op: str) -> Case:
    shape = draw(_shapes())
    order = draw(st.permutations(range(len(shape))))
    choices: dict[str, list[Shape | int | None]] = {
        "transpose": [tuple(order), None, tuple(axis - len(shape) for axis in order)],
        "reshape": [(1, *[shape[axis] for axis in order]), -1, shape[::-1]],
        "broadcast_to": [(2, *shape), tuple(3 if n == 1 else n for n in shape), (0, *shape)],
    }
    setting = "axes" if op == "transpose" else "shape"
    chosen = draw(st.sampled_from(choices[op]))
    return Case(f"lambda x: tg.{op}(x, {setting}={chosen})", [draw(tensors(shape))])


@st.composite
def _joined(draw: st.DrawFn, op: str) -> Case:
    if op == "concat":
        shape = list(draw(_shapes(min_dims=1)))
        axis = draw(_axis(len(shape)))
    else:
        shape = list(draw(_shapes()))
        axis = draw(_axis(len(shape) + 1))  # Stacking adds an axis.
    parts = []
    for _ in range(draw(st.integers(1, 3))):
        if op == "concat":
            shape[axis] = draw(st.sampled_from([1, 2, 0]))
        parts.append(draw(tensors(tuple(shape))))
    if draw(st.booleans()):
        parts.append(parts[0])  # The same Tensor is then used twice.
    return Case(f"lambda *parts: tg.{op}(parts, axis={axis})", parts)


def _keys(shape: Shape) -> st.SearchStrategy[object]:
    """Slices, masks, index arrays with repeats, and a slice beside an index array."""
    keys: list[st.SearchStrategy[object]] = [
        hnp.basic_indices(shape, allow_newaxis=True),
        hnp.arrays(bool, shape[:1]),
    ]
    if 0 not in shape:
        picks = hnp.integer_array_indices(shape, result_shape=shapes(1, 2))
        keys += [picks, picks.map(lambda key: (..., key[-1]))]
    return st.one_of(keys)


@st.composite
def _indexed(draw: st.DrawFn) -> Case:
    shape = draw(_shapes(min_dims=1))
    keys = draw(st.lists(_keys(shape), min_size=1, max_size=2))
    reads = [f"x[{literal(key)}]" for key in keys]
    return Case(f"lambda x: [{', '.join(reads)}]", [draw(tensors(shape))])


@st.composite
def _scattered(draw: st.DrawFn) -> Case:
    """Scattering is what the backward pass of indexing records."""
    reading = draw(_indexed())
    (x,) = reading.inputs
    gradients = [draw(tensors(read.shape)) for read in reading(x)]
    pull_back = f"tg.vjp({reading.expression}, np.zeros({x.shape}))[1]"
    return Case(f"lambda *gradients: {pull_back}(list(gradients))", gradients)


@st.composite
def _classified(draw: st.DrawFn, reduction: str) -> Case:
    rows = draw(_shapes())[:2]
    classes = draw(st.integers(1, 3))
    ignored = draw(st.sampled_from([None, -100, 0]))
    labels = list(range(classes))
    if ignored is not None:
        labels.append(ignored)
    scores = draw(tensors((*rows, classes)))
    targets = draw(hnp.arrays(int, rows, elements=st.sampled_from(labels)))
    options = f"ignore_index={ignored}, reduction={reduction!r}"
    return Case(f"lambda x, targets: tg.cross_entropy(x, targets, {options})", [scores, targets])


def _powers() -> Cases:
    exponents = st.sampled_from([2, 3, 1, 0, -1, 0.5])
    return st.one_of(
        _binary("a ** b", [POSITIVE, DOMAIN]),
        _binary("a ** b", [DOMAIN, st.integers(0, 3)]),
        exponents.flatmap(lambda exponent: _unary(f"lambda x: x ** {exponent}")),
    )


def _matrix_products() -> Cases:
    return st.one_of(
        _with_signature("tg.matmul", "(m,k),(k,n)", batch_dims=2),
        _with_signature("tg.matmul", "(m?,k),(k,n?)"),  # Either side may be a vector.
        _with_signature("tg.matmul", "(k),(b,k,n)"),
        _with_signature("tg.matmul", "(b,m,k),(k)"),
    )


def _linear_maps() -> Cases:
    cases = []
    for x in ("(n)", "(b,n)", "(t,b,n)"):
        cases.append(_with_signature("tg.linear", f"{x},(m,n),(m)"))
        cases.append(_with_signature("tg.linear", f"{x},(m,n)"))  # This one has no bias.
    return st.one_of(cases)


def _contractions() -> Cases:
    signatures = {
        "ij,jk->ik": "(i,j),(j,k)",
        "bij,bkj->kbi": "(b,i,j),(b,k,j)",
        "bd,bn->bdn": "(b,d),(b,n)",
        "i,ij,j": "(i),(i,j),(j)",
        "ij,k->j": "(i,j),(k)",  # Two axes are summed within one operand.
        "iij,j->i": "(i,i,j),(j)",  # A repeated letter takes a diagonal.
    }
    cases = [
        _with_signature(f"lambda *xs: tg.einsum({subscripts!r}, *xs)", signature)
        for subscripts, signature in signatures.items()
    ]
    broadcast = "lambda a, b: tg.einsum('...i,...i->...', a, b)"
    return st.one_of(*cases, _with_signature(broadcast, "(i),(i)", batch_dims=2))


@st.composite
def _along_an_axis(draw: st.DrawFn, op: str) -> Case:
    """NumPy's functions that take one axis, or else work on all the elements."""
    shape = draw(_shapes(min_dims=1))
    axis = draw(_axis(len(shape)) | st.none())
    length = prod(shape) if axis is None else shape[axis]
    arguments = ["x"]
    if op == "roll":
        arguments.append(str(draw(st.integers(-4, 4))))
    elif op == "repeat":
        one_for_each = st.lists(COUNT, min_size=length, max_size=length)
        arguments.append(str(draw(COUNT | one_for_each)))
    return Case(f"lambda x: tg.{op}({', '.join(arguments)}, axis={axis})", [draw(tensors(shape))])


@st.composite
def _taken(draw: st.DrawFn) -> Case:
    shape = draw(shapes(1))
    axis = draw(_axis(len(shape)))
    sides = [draw(st.sampled_from([n, 1])) for n in shape]  # The indices may be broadcast.
    sides[axis] = draw(COUNT)
    indices = draw(hnp.arrays(int, tuple(sides), elements=_axis(shape[axis])))
    expression = f"lambda x, indices: tg.take_along_axis(x, indices, axis={axis})"
    return Case(expression, [draw(tensors(shape)), indices])


@st.composite
def _tiled(draw: st.DrawFn) -> Case:
    reps = draw(COUNT | st.lists(COUNT, max_size=2))
    return draw(_unary(f"lambda x: tg.tile(x, {reps})"))


@st.composite
def _padded(draw: st.DrawFn) -> Case:
    mode = draw(st.sampled_from(PAD_MODES))
    shape = draw(_shapes(min_dims=1) if mode == "constant" else shapes(1, 2))
    pair = st.tuples(COUNT, COUNT)
    widths = draw(COUNT | pair | st.tuples(*[pair] * len(shape)))
    option = "constant_values=(1, -2)" if mode == "constant" else f"mode={mode!r}"
    return Case(f"lambda x: tg.pad(x, {widths}, {option})", [draw(tensors(shape))])


def _stacked(op: str, signatures: list[str]) -> Cases:
    return st.one_of([_with_signature(f"lambda *xs: tg.{op}(xs)", each) for each in signatures])


def _spreads(op: str) -> Cases:
    unbiased = _with_signature(f"lambda x: tg.{op}(x, axis=-1, ddof=1)", "(m,3)")
    return _reduction(op) | unbiased


def _norms() -> Cases:
    orders = st.sampled_from(["1", "3", "np.inf", "-np.inf"])
    of_rows = orders.flatmap(
        lambda order: _with_signature(f"lambda x: tg.linalg.norm(x, {order}, axis=1)", "(m,3)")
    )
    return _reduction("linalg.norm") | of_rows


def _importing(module: str, op: str) -> str:
    return f"from tinygrad_rnn.engine.ops.{module} import {op}"


# `a | b` is a strategy that draws from either.
OPS: dict[str, Cases] = {
    "add": _binary("a + b"),
    "subtract": _binary("a - b"),
    "hadamard": _binary("a * b"),
    "divide": _binary("a / b", [DOMAIN, POSITIVE]) | _binary("a / b", [DOMAIN, (-3, -0.01)]),
    "negative": _unary("lambda x: -x"),
    "power": _powers(),
    **{op: _unary(f"tg.{op}") for op in ("exp", "sin", "cos", "tanh", "sigmoid", "abs", "relu")},
    **{op: _unary(f"tg.{op}", POSITIVE) for op in ("log", "sqrt")},
    **{op: _binary(f"tg.{op}(a, b)") for op in ("maximum", "minimum")},
    "where": _with_signature("lambda c, a, b: tg.where(c > 0, a, b)", "(),(),()", batch_dims=3),
    "astype": _unary("lambda x: x.astype(np.float32)") | _unary("lambda x: x.astype(float)"),
    "identity": _unary("identity", setup=_importing("elementwise", "identity")),
    "outer": _with_signature("tg.outer", "(m),(n)"),
    "matmul": _matrix_products(),
    "linear": _linear_maps(),
    **{op: _reduction(op) for op in ("sum", "mean", "max", "min")},
    **{op: _reduction(op, has_keepdims=False) for op in ("softmax", "log_softmax")},
    **{op: _rearranged(op) for op in ("reshape", "transpose", "broadcast_to")},
    **{op: _joined(op) for op in ("concat", "stack")},
    "getitem": _indexed(),
    "scatter": _scattered(),
    "cross_entropy": _classified("mean"),
    "row_cross_entropy": _classified("none") | _classified("sum"),
    "minus_one_hot": _with_signature(
        "lambda x: minus_one_hot(x, np.array([2, 0]))",
        "(2,3)",
        setup=_importing("losses", "minus_one_hot"),
    ),
    **{op: _unary(f"tg.{op}") for op in ("expm1", "softplus", "log_sigmoid")},
    "log1p": _unary("tg.log1p", (-0.99, 3.0)),
    "logaddexp": _binary("tg.logaddexp(a, b)") | _unary("lambda x: tg.logaddexp(0, x)"),
    "logsumexp": _reduction("logsumexp"),
    "masked_subtract": _with_signature(
        "masked_subtract", "(),()", batch_dims=3, setup=_importing("log_space", "masked_subtract")
    ),
    "masked_softmax": _unary(
        "lambda x: masked_softmax(x, axis=-1)", setup=_importing("log_space", "masked_softmax")
    ),
    "einsum": _contractions(),
    **{op: _along_an_axis(op) for op in ("cumsum", "flip", "roll", "repeat")},
    **{op: _spreads(op) for op in ("var", "std")},
    "deviation": _with_signature(
        "lambda x: deviation(x, axis=-1)", "(m,3)", setup=_importing("statistics", "deviation")
    ),
    "masked_divide": _with_signature(
        "masked_divide", "(),()", 3, [DOMAIN, POSITIVE], _importing("statistics", "masked_divide")
    ),
    "norm": _norms(),
    "take_along_axis": _taken(),
    "tile": _tiled(),
    "pad": _padded(),
    "hstack": _stacked("hstack", ["(m,a),(m,b)", "(a),(),(b)", "(m,a,n),(m,b,n)"]),
    "vstack": _stacked("vstack", ["(a,n),(n),(b,n)", "(),(1)", "(a,m,n),(b,m,n)"]),
    "less": _as_condition("a < b"),
    "less_equal": _as_condition("a <= b"),
    "equal": _as_condition("tg.sign(a) == tg.sign(b)"),
    "not_equal": _as_condition("tg.sign(a) != tg.sign(b)"),
    "bitwise_and": _as_condition("(a > 0) & (b > 0)"),
    "bitwise_or": _as_condition("(a > 0) | (b > 0)"),
    "invert": _as_condition("~(a > 0)"),
    "sign": _binary("tg.sign(a) * b"),
    "argmax": _with_signature("lambda x: x[tg.argmax(x)]", "(3)"),
    "random_like": _as_condition("tg.random_like(a, rng=np.random.default_rng(0)) < 0.5"),
    "require": _unary(
        "lambda x: require(x > 0, x, message='{} is not positive') * x",
        POSITIVE,
        _importing("logic", "require"),
    ),
}


def _title(kind: type, options: dict[str, Any]) -> str:
    """Such as `GRUCell reset_after=True`."""
    settings = [f"{key}={value}" for key, value in options.items()]
    return " ".join([kind.__name__, *settings])


CELLS: dict[str, Cases] = {
    _title(kind, options): unrolled(kind, **options) for kind, options in BUILT_IN
}
