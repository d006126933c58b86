import numpy as np
import pytest

from tinygrad_rnn.testing import GradientError, NothingChecked, gradcheck

RNG = np.random.default_rng(0)
WEIGHTS = {"W": RNG.normal(size=(3, 3)) / 2, "U": RNG.normal(size=(3, 2))}
XS = RNG.normal(size=(4, 2))


def states(weights, xs):
    hs = [np.zeros(3)]
    for x in xs:
        hs.append(np.tanh(weights["W"] @ hs[-1] + weights["U"] @ x))
    return hs


def loss(weights, xs):
    return states(weights, xs)[-1].sum()


def backward(weights, xs, accumulate=True):
    hs, dh, dW, dU = states(weights, xs), np.ones(3), 0, 0
    for t in reversed(range(len(xs))):
        delta = (1 - hs[t + 1] ** 2) * dh
        dW, dU = dW + np.outer(delta, hs[t]), dU * accumulate + np.outer(delta, xs[t])
        dh = weights["W"].T @ delta
    return {"U": dU, "W": dW}, None


def test_backpropagation_through_time():
    checked = ["weights['W']", "weights['U']"]
    assert gradcheck(loss, WEIGHTS, XS, gradient=backward).checked == checked
    assert gradcheck(loss, WEIGHTS, XS, gradient=backward(WEIGHTS, XS)).checked == checked
    with pytest.raises(GradientError, match=r"weights\['U'\]\[\d, \d\]") as caught:
        gradcheck(loss, WEIGHTS, XS, gradient=lambda w, xs: backward(w, xs, accumulate=False))
    assert caught.value.argument == 0


def test_a_layer_gets_an_upstream_gradient():
    def layer(x, W):
        return np.maximum(x @ W, 0)

    def right(g, x, W):
        g = g * (x @ W > 0)
        return g @ W.T, x.T @ g

    x, W = XS, WEIGHTS["U"].T
    assert gradcheck(layer, x, W, gradient=right).checked == ["x", "W"]
    assert gradcheck(layer, 0 * x, W, gradient=right).checked == ["x", "W"]  # all at the kink
    with pytest.raises(GradientError, match=r"argument 1 \(W\).*transposed"):
        gradcheck(layer, x, W, gradient=lambda g, x, W: (None, right(g, x, W)[1].T))
    with pytest.raises(ValueError, match=r"gradient\(upstream, \*inputs\)"):
        gradcheck(layer, x, W, gradient=(x, W))
    with pytest.raises(ValueError, match="one for each float input"):
        gradcheck(layer, x, W, gradient=lambda g, x, W: x)


def test_the_element_is_named_and_the_inputs_are_safe():
    def careless(x, power):
        x **= power
        return x.sum()

    x, claimed = np.full((10, 100), 2, np.float32), np.full((10, 100), 4.0)
    assert gradcheck(careless, x, 2, gradient=claimed).checked == ["x"]
    claimed[6, 17] = 4.1
    with pytest.raises(GradientError, match=r"(?s)x\[6, 17\] = 2.*4\.1\n.*4$"):
        gradcheck(careless, x, 2, gradient=claimed)
    assert (x == 2).all()


@pytest.mark.parametrize(
    ("x", "gradient"),
    [([1.0, 2.0], [2.0, 4.0]), ([1.0], [2.0]), ((1.0, 2.0), (2.0, 4.0)), (1.0, 2.0), (1.0, (2.0,))],
)
def test_plain_numbers(x, gradient):
    assert gradcheck(lambda x: np.sum(np.square(x)), x, gradient=gradient).checked


def test_a_vanished_gradient_is_not_a_pass():
    with pytest.raises(NothingChecked, match="vanished"):
        gradcheck(lambda h: 1 + 0.5**80 * h, 1.0, gradient=lambda h: 3 * 0.5**80)
