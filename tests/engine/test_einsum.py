import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_rnn as tg


@st.composite
def contractions(draw):
    """Subscripts and shapes, with diagonals, `...`, broadcasting, empty axes and no output."""
    lengths = {letter: draw(st.sampled_from([2, 3, 2, 3, 1, 0])) for letter in "ijkA"}
    terms, shapes = [], []
    for _ in range(draw(st.integers(1, 4))):
        term = draw(st.text("ijkA", max_size=3))
        broadcast = draw(st.text("ijkA", max_size=1))
        shape = [1 if letter in broadcast else lengths[letter] for letter in term]
        if draw(st.booleans()):
            at = draw(st.integers(0, len(term)))
            term = f"{term[:at]}...{term[at:]}"
            shape[at:at] = draw(st.sampled_from([(), (2,), (3, 2), (3, 1)]))
        terms.append(term)
        shapes.append(shape)
    subscripts = ",".join(terms)
    if draw(st.booleans()):
        kept = [letter for letter in lengths if letter in subscripts and draw(st.booleans())]
        subscripts += "->" + "".join(draw(st.permutations([*kept, "..."])))
    return subscripts, shapes


@given(contractions())
def test_values_and_gradients_are_those_of_numpys_einsum(contraction):
    subscripts, shapes = contraction
    rng = np.random.default_rng(0)
    operands = [rng.normal(size=shape) for shape in shapes]
    expected = np.einsum(subscripts, *operands)
    y, pull_back = tg.vjp(lambda *xs: np.einsum(subscripts, *xs), *operands)
    assert_allclose(y, expected, atol=1e-12, strict=True)

    # It is linear in each operand, so a gradient's product with any direction is known exactly.
    g = rng.normal(size=y.shape)
    for k, gradient in enumerate(pull_back(g)):
        direction = rng.normal(size=shapes[k])
        change = np.einsum(subscripts, *operands[:k], direction, *operands[k + 1 :])
        assert_allclose(np.sum(gradient * direction), np.sum(g * change), atol=1e-10)


def test_masks_and_python_numbers_keep_float32():
    x = tg.Parameter([1, 2], dtype=np.float32)
    y = tg.einsum("i,ij,->", x, np.array([[True, True], [True, False]]), 2.0)
    y.backward()
    assert (y.item(), y.dtype, x.grad.tolist()) == (8, np.float32, [4, 2])


def test_the_order_of_the_operands_does_not_cost_memory():
    a = np.ones((60, 60))
    tracemalloc.start()
    tg.einsum("ab,cd,bc->ad", a, a, a)  # From left to right, it would make 60⁴ numbers.
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * a.nbytes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: np.einsum("ij,jk", x), "names 2 operand"),
        (lambda x: np.einsum("i", x), "does not fit an operand with 2 axes"),
        (lambda x: np.einsum("i1", x), "must be letters"),
        (lambda x: np.einsum("ij->k", x), "k must be in an input"),
        (lambda x: np.einsum("ij->ii", x), "once in the output"),
        (lambda x: np.einsum("...j->j", x), "output needs a '...'"),
        (lambda x: np.einsum("ii", x), "no diagonal"),
        (lambda x: np.einsum("ij,jk", x, x), r"x \(2, 3\).*axis j has the lengths 3 and 2"),
        (lambda x: np.einsum(x, [0, 1]), "as text"),
        (lambda x: np.einsum("ij", x, dtype=int), "dtype"),
        (lambda x: np.einsum("ij", x, optimize=["einsum_path", (0,)]), "optimize"),
    ],
)
def test_what_does_not_fit_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(tg.Parameter(np.ones((2, 3)), name="x"))
