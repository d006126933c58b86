"""Values and gradients against PyTorch's, over drawn shapes, axes and settings.

The numbers come from a few levels, so that zeros, ties and equal rows are common.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose

import tinygrad_rnn as tg

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.slow

LEVELS = st.sampled_from([0.0, 0.5, -0.5, 2.0, -3.0, 800.0, -800.0]) | st.integers(-99, 99).map(
    lambda n: n / 16
)
SHAPES = hnp.array_shapes(max_dims=3, max_side=4)
COUNTS = st.integers(0, 3)


def arrays(shape=SHAPES):
    return hnp.arrays(float, shape, elements=LEVELS)


def axis_of(x):
    return st.integers(-x.ndim, x.ndim - 1)


def axes_of(x):
    return axis_of(x) | hnp.valid_tuple_axes(x.ndim, min_size=1)


def agree(ours, theirs, *inputs):
    y, pull_back = tg.vjp(ours, *inputs)
    leaves = [torch.tensor(x, requires_grad=True) for x in inputs]
    expected = theirs(*leaves)
    assert_allclose(y, expected.detach().numpy(), rtol=1e-10, atol=1e-10, strict=True)
    g = np.random.default_rng(0).normal(size=y.shape)
    expected.backward(torch.tensor(g))
    for gradient, leaf in zip(pull_back(g), leaves, strict=True):
        assert_allclose(gradient, leaf.grad.numpy(), rtol=1e-10, atol=1e-10, strict=True)


@given(arrays())
def test_functions_of_one_element(x):
    agree(tg.softplus, lambda x: F.softplus(x, threshold=700), x)
    agree(tg.log_sigmoid, F.logsigmoid, x)
    agree(np.expm1, torch.expm1, np.minimum(x, 700))
    agree(np.log1p, torch.log1p, np.maximum(x, -0.99))


@given(hnp.mutually_broadcastable_shapes(num_shapes=2, max_side=3), st.data())
def test_logaddexp(shapes, data):
    agree(np.logaddexp, torch.logaddexp, *[data.draw(arrays(s)) for s in shapes.input_shapes])


@given(arrays(), st.booleans(), st.data())
def test_logsumexp_with_masks(x, keep, data):
    axis = data.draw(axes_of(x))
    masked = data.draw(hnp.arrays(bool, x.shape))
    masked &= ~masked.all(axis, keepdims=True)  # For a whole row, PyTorch's gradient is NaN.
    x = np.where(masked, -np.inf, x)
    agree(lambda x: tg.logsumexp(x, axis, keep), lambda x: x.logsumexp(axis, keep), x)


@pytest.mark.parametrize("name", ["var", "std"])
@given(x=arrays(), keep=st.booleans(), data=st.data())
def test_var_and_std(name, x, keep, data):
    axis = data.draw(axes_of(x) | st.none())
    ddof = data.draw(st.integers(0, min(1, x.size // x.sum(axis).size - 1)))
    agree(
        lambda x: getattr(np, name)(x, axis, ddof=ddof, keepdims=keep),
        lambda x: getattr(torch, name)(x, axis, correction=ddof, keepdim=keep),
        x,
    )


@settings(max_examples=3 * settings().max_examples)
@given(arrays(), st.booleans(), st.data())
def test_norm(x, keep, data):
    axes = tuple(data.draw(st.permutations(range(x.ndim)))[: data.draw(st.integers(1, 2))])
    others = [2, 3, 1.5] if len(axes) == 1 else ["fro", -1]
    order = data.draw(st.sampled_from([None, 1, np.inf, -np.inf, *others]))
    agree(
        lambda x: np.linalg.norm(x, order, axes, keep),
        lambda x: torch.linalg.norm(x, order, axes, keep),
        x,
    )
    agree(np.linalg.norm, torch.linalg.norm, x)


@given(arrays(), st.data())
def test_cumsum_flip_and_roll(x, data):
    axis, axes = data.draw(axis_of(x)), data.draw(hnp.valid_tuple_axes(x.ndim, min_size=1))
    shifts = [data.draw(st.integers(-5, 5)) for _ in axes]
    agree(lambda x: x.cumsum(axis), lambda x: x.cumsum(axis), x)
    agree(np.cumsum, lambda x: x.flatten().cumsum(0), x)
    agree(lambda x: np.flip(x, axes), lambda x: x.flip(axes), x)
    agree(lambda x: np.roll(x, shifts, axes), lambda x: x.roll(shifts, axes), x)
    agree(lambda x: np.roll(x, shifts[0]), lambda x: x.roll(shifts[0]), x)


@given(arrays(), st.lists(COUNTS, min_size=1, max_size=4), st.data())
def test_tile_and_repeat(x, reps, data):
    agree(lambda x: np.tile(x, reps), lambda x: x.tile(reps), x)
    axis = data.draw(axis_of(x) | st.none())
    length = x.size if axis is None else x.shape[axis]
    repeats = data.draw(COUNTS | st.lists(COUNTS, min_size=length, max_size=length))
    agree(
        lambda x: np.repeat(x, repeats, axis),
        lambda x: x.repeat_interleave(torch.tensor(repeats), axis),
        x,
    )


@given(arrays(), st.data())
def test_take_along_axis(x, data):
    axis = data.draw(axis_of(x))
    shape = [data.draw(st.sampled_from([n, 1])) for n in x.shape]
    shape[axis] = data.draw(st.integers(1, 5))
    indices = data.draw(hnp.arrays(int, tuple(shape), elements=st.integers(0, x.shape[axis] - 1)))
    agree(
        lambda x: np.take_along_axis(x, indices, axis),
        lambda x: x.take_along_dim(torch.tensor(indices), axis),
        x,
    )


@pytest.mark.parametrize(
    ("mode", "their_mode"),
    [("constant", "constant"), ("edge", "replicate"), ("reflect", "reflect"), ("wrap", "circular")],
)
@given(x=arrays(), data=st.data())
def test_pad(mode, their_mode, x, data):
    widths = [[data.draw(st.integers(0, n - 1)) for _ in range(2)] for n in x.shape]
    last_first = [width for pair in reversed(widths) for width in pair]
    agree(
        lambda x: np.pad(x, widths, mode),
        lambda x: F.pad(x[None], last_first, their_mode)[0],
        x,
    )


@given(SHAPES, st.lists(COUNTS, min_size=1, max_size=3), st.data())
def test_hstack_and_vstack(shape, lengths, data):
    beside = [data.draw(arrays((*shape[1:2], n, *shape[2:]))) for n in lengths]
    agree(lambda *xs: np.hstack(xs), lambda *xs: torch.hstack(xs), *beside)
    below = [data.draw(arrays((n, *shape))) for n in lengths]
    if len(shape) == 1:
        below.append(data.draw(arrays(shape)))
    agree(lambda *xs: np.vstack(xs), lambda *xs: torch.vstack(xs), *below)


@given(st.lists(st.text("ijkl", max_size=3), min_size=1, max_size=3), st.data())
def test_einsum(terms, data):
    lengths = {letter: data.draw(st.integers(1, 3)) for letter in "ijkl"}
    letters = data.draw(st.permutations(sorted(set("".join(terms)))))
    subscripts = f"{','.join(terms)}->{''.join(letters[: data.draw(COUNTS)])}"
    rng = np.random.default_rng(0)
    operands = [rng.normal(size=[lengths[letter] for letter in term]) for term in terms]
    agree(
        lambda *xs: np.einsum(subscripts, *xs), lambda *xs: torch.einsum(subscripts, *xs), *operands
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@given(x=arrays(hnp.array_shapes(min_dims=2, max_dims=3, max_side=4)), data=st.data())
def test_cross_entropy(reduction, x, data):
    targets = data.draw(hnp.arrays(int, x.shape[:-1], elements=st.integers(-1, x.shape[-1] - 1)))
    targets.flat[0] = 0  # With every target ignored, PyTorch's mean is NaN.
    options = {"ignore_index": -1, "reduction": reduction}
    agree(
        lambda x: tg.cross_entropy(x, targets, **options),
        lambda x: F.cross_entropy(x.movedim(-1, 1), torch.tensor(targets), **options),
        x,
    )
