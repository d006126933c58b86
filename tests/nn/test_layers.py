import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn import nn


def test_a_repeated_token_adds_up_and_padding_gets_no_gradient():
    layer = nn.Embedding(4, 1, padding_idx=0)
    rows = layer([[2, 0], [2, 1]])
    rows.sum().backward()
    assert (rows.shape, rows.data[0, 1, 0]) == ((2, 2, 1), 0)
    assert layer.weight.grad.ravel().tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("wrap", [np.array, tg.Tensor])
@pytest.mark.parametrize(
    ("tokens", "message"),
    [([0, -1], "token -1 is outside"), ([4], "0 to 3"), ([1.0], "float64"), ([True] * 4, "bool")],
)
def test_impossible_tokens_are_refused(wrap, tokens, message):
    with pytest.raises((IndexError, TypeError), match=message):
        nn.Embedding(4, 2)(wrap(tokens))


def test_dropout_keeps_the_mean_and_the_dtype_and_masks_the_gradient():
    x, layer = tg.Parameter(np.ones(10_000), dtype=np.float32), nn.Dropout(0.2, rng=0)
    y = layer(x)
    y.sum().backward()
    assert (set(y.data), y.dtype) == ({0, 1.25}, np.float32)
    assert y.data.mean() == pytest.approx(1, abs=0.02)  # four standard errors
    assert_array_equal(x.grad, y.data)
    assert_array_equal(nn.Dropout(0.2, rng=0)(x).data, y.data)
    assert not nn.Dropout(1)(x).data.any()
    assert layer.eval()(x) is x


def test_layer_norm():
    assert_allclose(nn.LayerNorm(2)([[1, 5], [7, 7]]).data, [[-1, 1], [0, 0]], atol=1e-5)
    with pytest.raises(ValueError, match=r"ends in \(2,\), but got a tensor of shape \(3, 1\)"):
        nn.LayerNorm(2)(np.ones((3, 1)))


def test_linear_names_a_wrong_size_and_an_unpacked_result():
    with pytest.raises(
        ValueError, match=r"Linear\(4, 1\).*ends in \(4,\), but got a tensor of shape \(2, 3\)"
    ):
        nn.Linear(4, 1)(np.ones((2, 3)))
    with pytest.raises(TypeError, match=r"returns \(output, state\)"):
        nn.Sequential(nn.RNN(3, 4), nn.Linear(4, 1))(np.ones((2, 3)))


def test_sequential_keeps_its_order_and_a_layer_that_comes_twice():
    layer = nn.Linear(1, 1)
    layer.weight.data = 3
    model = nn.Sequential(layer, lambda x: x + 1, layer).eval()
    assert (model([1.0]).item(), model[:2]([1.0]).item()) == (12, 4)
    assert (len(model), model[-1], len(model.parameters())) == (3, layer, 2)
    with pytest.raises(TypeError, match="Spread a list"):
        nn.Sequential([layer])
