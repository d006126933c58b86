import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_rnn import nn


def test_glorot_variance():
    assert nn.init.glorot(300, 100, 0).var() == pytest.approx(2 / 400, rel=0.04)


@pytest.mark.parametrize("shape", [(4, 4), (2, 5), (5, 2)])
def test_orthogonal_matrices_stretch_nothing(shape):
    W = nn.init.orthogonal(*shape, rng=0)
    assert W.shape == shape
    assert_allclose(np.linalg.svd(W, compute_uv=False), 1)


def test_orthogonal_matrices_favour_no_sign():
    assert {nn.init.orthogonal(2, 2, seed)[0, 0] > 0 for seed in range(30)} == {True, False}


def test_chrono_spreads_the_memories_of_every_gated_cell():
    model = nn.Sequential(nn.LSTM(1, 200, 2, dtype=np.float32), nn.GRUCell(1, 200))
    nn.init.chrono(model, 60, rng=0)
    (first, second), gru = model[0].cells, model[1]
    for u in (first.b_f.data, second.b_f.data, -gru.b_z.data):
        assert 1 <= np.exp(u).min() < 5 and 55 < np.exp(u).max() <= 59
    assert_array_equal(first.b_i.data, -first.b_f.data)
    assert first.b_f.dtype == np.float32
    assert not np.array_equal(first.b_f.data, second.b_f.data)


def test_chrono_needs_a_gate_and_a_gap():
    with pytest.raises(ValueError, match="RNN has neither"):
        nn.init.chrono(nn.RNN(1, 2), 60)
    with pytest.raises(ValueError, match="at least 2 steps"):
        nn.init.chrono(nn.GRU(1, 2), 1)
