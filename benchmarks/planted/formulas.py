"""Pairs that are built in both frameworks. Each lists its forward, right and wrong function."""

import numpy as np

from planted.pairs import Library, row_mean, row_sum, sum_to

ONE, TWO = [(4, 5)], [(4, 5), (4, 5)]


def elementwise(xp):
    def softplus(x):
        return xp.logaddexp(x, xp.zeros_like(x))

    yield xp.pair(
        "sigmoid: the input for the output",
        lambda x: xp.sigmoid(x),
        lambda g, y, x: g * y * (1 - y),
        lambda g, y, x: g * x * (1 - x),
        ONE,
    )
    yield xp.pair(
        "cos: the sign",
        lambda x: xp.cos(x),
        lambda g, y, x: -g * xp.sin(x),
        lambda g, y, x: g * xp.sin(x),
        ONE,
    )
    yield xp.pair(
        "sqrt: no factor 1/2",
        lambda x: xp.sqrt(x),
        lambda g, y, x: g / (2 * y),
        lambda g, y, x: g / y,
        ONE,
        positive=True,
    )
    yield xp.pair(
        "tanh: no upstream gradient",
        lambda x: xp.tanh(x),
        lambda g, y, x: g * (1 - y * y),
        lambda g, y, x: 1 - y * y,
        ONE,
    )
    yield xp.pair(
        "tanh: off by 0.1%",
        lambda x: xp.tanh(x),
        lambda g, y, x: g * (1 - y * y),
        lambda g, y, x: g * (1 - y * y) * 1.001,
        ONE,
    )
    yield xp.pair(
        "quick GELU: 1.7 for 1.702",
        lambda x: x * xp.sigmoid(1.702 * x),
        lambda g, y, x: g * (xp.sigmoid(1.702 * x) + 1.702 * y * xp.sigmoid(-1.702 * x)),
        lambda g, y, x: g * (xp.sigmoid(1.702 * x) + 1.7 * y * xp.sigmoid(-1.702 * x)),
        ONE,
    )
    yield xp.pair(
        "small output: a factor 2",
        lambda x: 1e-7 * x * x,
        lambda g, y, x: 2e-7 * g * x,
        lambda g, y, x: 1e-7 * g * x,
        ONE,
    )
    yield xp.pair(
        "relu: a mask on the gradient",
        lambda x: x * (x > 0),
        lambda g, y, x: g * (x > 0),
        lambda g, y, x: g * (g > 0) * (x > 0),
        ONE,
    )
    yield xp.pair(
        "softplus: 0 past the threshold",
        softplus,
        lambda g, y, x: xp.where(x > 20, g, g * xp.sigmoid(x)),
        lambda g, y, x: xp.where(x > 20, 0, g * xp.sigmoid(x)),
        ONE,
        revealing=[np.array([1.0, 30.0])],
    )
    yield xp.pair(
        "softplus: overflow at a large value",
        softplus,
        lambda g, y, x: g * xp.sigmoid(x),
        lambda g, y, x: g * xp.exp(x) / (1 + xp.exp(x)),
        ONE,
        revealing=[np.array([1.0, 800.0])],
    )
    yield xp.pair(
        "ELU: no slope at 0",
        lambda x: xp.where(x > 0, x, xp.expm1(x)),
        lambda g, y, x: g * ((x > 0) + (x <= 0) * (y + 1)),
        lambda g, y, x: g * ((x > 0) + (x < 0) * (y + 1)),
        ONE,
        revealing=[np.array([0.0, 1.0])],
    )
    yield xp.pair(
        "cube: NaN at 0",
        lambda x: x**3,
        lambda g, y, x: 3 * g * x * x,
        lambda g, y, x: 3 * g * y / x,
        ONE,
        revealing=[np.array([0.0, 1.0])],
    )


def ties_and_shapes(xp):
    def mean_to(gradient, x):
        return sum_to(gradient, x) / sum_to(xp.ones_like(gradient), x)

    yield xp.pair(
        "product: a mean over broadcast axes",
        lambda a, b: a * b,
        lambda g, y, a, b: (sum_to(g * b, a), sum_to(g * a, b)),
        lambda g, y, a, b: (mean_to(g * b, a), mean_to(g * a, b)),
        TWO,
        revealing=[np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([0.5, -1.5])],
    )
    yield xp.pair(
        "maximum: all to both at a tie",
        lambda a, b: xp.maximum(a, b),
        lambda g, y, a, b: (g * (a >= b), g * (b > a)),
        lambda g, y, a, b: (g * (a >= b), g * (b >= a)),
        TWO,
        "(n),(n)",
        revealing=[np.array([1.0, 2.0]), np.array([1.0, 3.0])],
    )
    yield xp.pair(
        "row max: ties are not shared",
        lambda x: xp.amax(x, axis=-1, keepdims=True),
        lambda g, y, x: g * (x == y) / row_sum(x == y),
        lambda g, y, x: g * (x == y),
        ONE,
        "(m,n)",
        revealing=[np.array([[2.0, 2.0, 1.0]])],
    )

    def index(x):  # It is 0, 1, 0, 1 and so on, so it repeats from a length of 3.
        return xp.arange(len(x)) % 2

    yield xp.pair(
        "gather: a repeated index",
        lambda x: x[index(x)],
        lambda g, y, x: xp.put(x, index(x), g, add=True),
        lambda g, y, x: xp.put(x, index(x), g, add=False),
        [(2,)],
        "(n)",
        revealing=[np.array([1.0, 2.0, 3.0])],
    )
    yield xp.pair(
        "matmul: no transpose",
        lambda a, b: a @ b,
        lambda g, y, a, b: (g @ b.T, a.T @ g),
        lambda g, y, a, b: (g @ b, a.T @ g),
        [(4, 3), (3, 3)],
        "(m,n),(n,n)",
    )
    yield xp.pair(
        "product: no gradient for b",
        lambda a, b: a * b,
        lambda g, y, a, b: (g * b, g * a),
        lambda g, y, a, b: (g * b, None),
        TWO,
        "(m,n),(m,n)",
    )
    yield xp.pair(
        "transpose: a wrong shape",
        lambda x: 2 * x.T,
        lambda g, y, x: 2 * g.T,
        lambda g, y, x: 2 * g,
        ONE,
        "(m,n)",
    )
    yield xp.pair(
        "cumsum: not reversed",
        lambda x: xp.cumsum(x, 0),
        lambda g, y, x: xp.flip(xp.cumsum(xp.flip(g, (0,)), 0), (0,)),
        lambda g, y, x: xp.cumsum(g, 0),
        ONE,
        "(m,n)",
    )


def layers(xp):
    def softmax(x):
        e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
        return e / row_sum(e)

    def rms(x, eps=1e-5):
        return xp.sqrt(row_mean(x * x) + eps)

    def recurrence(W, xs):
        hs = [xp.tanh(xs[0])]
        for x in xs[1:]:
            hs.append(xp.tanh(W @ hs[-1] + x))
        return xp.stack(hs)

    def through_time(g, hs, W, xs, *, late=0, longest=np.inf):
        dW, dxs, dh = xp.zeros_like(W), [], 0
        for t in reversed(range(len(xs))):
            delta = (g[t] + dh) * (1 - hs[t] ** 2)
            if t > 0:
                dW = dW + xp.outer(delta, hs[t - 1 + late])
            dh = W.T @ delta if t % longest else 0
            dxs.insert(0, delta)
        return dW, xp.stack(dxs)

    yield xp.pair(
        "softmax: the diagonal only",
        softmax,
        lambda g, y, x: y * (g - row_sum(g * y)),
        lambda g, y, x: g * y * (1 - y),
        ONE,
        "(m,n)",
    )
    yield xp.pair(
        "RMS norm: no epsilon",
        lambda x: x / rms(x),
        lambda g, y, x: (g - y * row_mean(g * y)) / rms(x),
        lambda g, y, x: (g - y * row_mean(g * y)) / rms(x, eps=0),
        ONE,
        "(m,n)",
        revealing=[np.array([[0.01, -0.02, 0.005]])],
    )
    yield xp.pair(
        "RNN: the state of the wrong step",
        recurrence,
        through_time,
        lambda g, hs, W, xs: through_time(g, hs, W, xs, late=1),
        [(3, 3), (5, 3)],
        "(n,n),(t,n)",
    )
    yield xp.pair(
        "RNN: cut every two steps",
        recurrence,
        through_time,
        lambda g, hs, W, xs: through_time(g, hs, W, xs, longest=2),
        [(3, 3), (5, 3)],
        "(n,n),(t,n)",
    )
    yield xp.float32_pair(
        "SiLU: a term left out",
        lambda x: x * xp.sigmoid(x),
        lambda g, y, x: g * (xp.sigmoid(x) + y * xp.sigmoid(-x)),
        lambda g, y, x: g * xp.sigmoid(x),
        ONE,
    )
    yield xp.float32_pair(
        "tanh: off by 0.1%",
        lambda x: xp.tanh(x),
        lambda g, y, x: g * (1 - y * y),
        lambda g, y, x: g * (1 - y * y) * 1.001,
        ONE,
    )
    yield xp.float32_pair(
        "RMS norm: a sum for a mean",
        lambda x: x / rms(x),
        lambda g, y, x: (g - y * row_mean(g * y)) / rms(x),
        lambda g, y, x: (g - y * row_sum(g * y)) / rms(x),
        ONE,
        "(m,n)",
    )
    yield xp.float32_pair(
        "RNN: the state of the wrong step",
        recurrence,
        through_time,
        lambda g, hs, W, xs: through_time(g, hs, W, xs, late=1),
        [(3, 3), (5, 3)],
        "(n,n),(t,n)",
    )


PAIRS = [
    pair
    for framework in ("torch", "jax")
    for group in (elementwise, ties_and_shapes, layers)
    for pair in group(Library(framework))
]
