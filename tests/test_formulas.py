from operator import attrgetter

import numpy as np
import pytest

import tinygrad_rnn as tg
from tinygrad_rnn.formulas import format_array, formula

a, b, c = (tg.Tensor(np.ones((2, 2)), name=name) for name in "abc")


@pytest.mark.parametrize(
    ("node", "text"),
    [
        (a - (b - c), "a − (b − c)"),
        (a - b - c, "a − b − c"),
        (a / (b * c), "a / (b ⊙ c)"),
        ((a + b) @ c.T, "(a + b) cᵀ"),
        (a @ (b * c), "a (b ⊙ c)"),
        ((-a) ** 2, "(−a)²"),
        (-(a**3), "−a^3"),
        (a * -2, "a · (-2)"),
        (tg.sigmoid(tg.linear(tg.concat([a, b]), c, a[0])), "σ(c [a, b] + a[0])"),
        (a[..., 1:].sum(axis=0), "sum(a[…, 1:], axis=0)"),
        (tg.softplus(a) + tg.log_sigmoid(b), "softplus(a) + log_sigmoid(b)"),
        (np.log1p(np.expm1(np.logaddexp(a, b))), "log1p(expm1(logaddexp(a, b)))"),
        (tg.logsumexp(a.cumsum(0), axis=1), "logsumexp(cumsum(a, axis=0), axis=1)"),
        (np.einsum("ij,jk", a, b), "einsum(ij,jk→ik; a, b)"),
        (a.var() + a.std(0, ddof=1), "var(a) + std(a, axis=0, ddof=1)"),
        (np.linalg.norm(a) - np.linalg.norm(a[0], 1), "norm(a) − norm(a[0], ord=1)"),
        (np.take_along_axis(a, np.array([[0]]), 1), "take_along_axis(a, [[0]], axis=1)"),
        (np.roll(np.flip(a), 1, 0), "roll(flip(a), shift=1, axis=0)"),
        (np.pad(a, (1, 0), "edge"), "pad(a, pad_width=(1, 0), mode=edge)"),
        (np.tile(a.repeat(2, 1), 3), "tile(repeat(a, repeats=2, axis=1), reps=3)"),
        (np.vstack([np.hstack([a, b]), c.flatten()]), "vstack(hstack(a, b), reshape(c))"),
        (tg.stack([a, *[b] * 9, c]), "stack(a, …, c)"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_brackets_are_where_they_are_needed(node, text):
    assert formula(node, attrgetter("name")) == text


def test_numbers_never_round_to_nothing():
    shown = format_array([-0.0, 0.5, 1 / 3, 2e-9, np.nan, -np.inf])
    assert shown == "[0, 0.5, 0.333333, 2.00000e-09, nan, -inf]"
    assert format_array(np.ones((3, 3))) == "[1, 1, 1, 1, …] of shape (3, 3)"
