"""Pairs that were written after the checker was finished. Each is built in both frameworks."""

import numpy as np

from planted.pairs import Library, row_mean, row_sum


def pairs(xp):
    def logsumexp(x):
        top = xp.amax(x, axis=-1, keepdims=True)
        return top + xp.log(row_sum(xp.exp(x - top)))

    def deviation(x):
        return xp.sqrt(row_mean((x - row_mean(x)) ** 2) + 1e-5)

    def attention(q, k):
        return xp.exp(q @ k.T / 2 - logsumexp(q @ k.T / 2))

    def attention_rule(g, y, q, k, key_scale=2):
        scores = y * (g - row_sum(g * y))
        return scores @ k / 2, scores.T @ q / key_scale

    def linear_recurrence(a, b):
        hs = [b[0]]
        for t in range(1, len(b)):
            hs.append(a[t] * hs[-1] + b[t])
        return xp.stack(hs)

    def linear_recurrence_rule(g, h, a, b, early=0):
        dh = [g[-1]]
        for t in reversed(range(len(b) - 1)):
            dh.insert(0, g[t] + a[t + 1 - early] * dh[0])
        dh = xp.stack(dh)
        return dh * xp.concatenate([0 * h[:1], h[:-1]]), dh

    def product_of_others(x):
        ones = xp.ones_like(x)
        return xp.prod(xp.where(xp.eye(len(x)) == 1, ones, x), axis=1)

    def huber(d):
        return xp.where(abs(d) < 10, d * d / 2, 10 * (abs(d) - 5))

    def inverse(a):
        return xp.linalg.inv(xp.tanh(a) + 5 * xp.eye(len(a)))

    yield xp.pair(
        "layer norm: the mean's share left out",
        lambda x: (x - row_mean(x)) / deviation(x),
        lambda g, y, x: (g - row_mean(g) - y * row_mean(g * y)) / deviation(x),
        lambda g, y, x: (g - y * row_mean(g * y)) / deviation(x),
        [(4, 5)],
        "(m,n)",
    )
    yield xp.pair(
        "attention: the keys' scale left out",
        attention,
        attention_rule,
        lambda g, y, q, k: attention_rule(g, y, q, k, key_scale=1),
        [(3, 4), (5, 4)],
        "(m,d),(n,d)",
    )
    yield xp.pair(
        "linear recurrence: the gate of the wrong step",
        linear_recurrence,
        linear_recurrence_rule,
        lambda g, h, a, b: linear_recurrence_rule(g, h, a, b, early=1),
        [(6, 2), (6, 2)],
        "(t,n),(t,n)",
    )
    yield xp.pair(
        "prod: 0 at a zero",
        lambda x: xp.prod(x),
        lambda g, y, x: g * product_of_others(x),
        lambda g, y, x: g * y / xp.where(x == 0, 1, x),
        [(4,)],
        "(n)",
        revealing=[np.array([2.0, 0.0, 3.0])],
    )
    yield xp.pair(
        "Huber: no sign past the threshold",
        huber,
        lambda g, y, d: g * xp.clip(d, -10, 10),
        lambda g, y, d: g * xp.where(abs(d) < 10, d, 10),
        [(4, 5)],
        revealing=[np.array([1.0, -15.0])],
    )
    yield xp.pair(
        "inverse: no transpose",
        inverse,
        lambda g, y, a: -(y.T @ g @ y.T) / xp.cosh(a) ** 2,
        lambda g, y, a: -(y @ g @ y) / xp.cosh(a) ** 2,
        [(3, 3)],
        "(n,n)",
    )
    yield xp.pair(
        "minimum: nothing to either at a tie",
        lambda a, b: xp.minimum(a, b),
        lambda g, y, a, b: (g * (a < b) + g * (a == b) / 2, g * (b < a) + g * (a == b) / 2),
        lambda g, y, a, b: (g * (a < b), g * (b < a)),
        [(5,), (5,)],
        "(n),(n)",
        revealing=[np.array([0.5, -1.0]), np.array([2.0, -1.0])],
    )
    yield xp.pair(
        "sort: the permutation for its inverse",
        lambda x: x[xp.argsort(x)],
        lambda g, y, x: g[xp.argsort(xp.argsort(x))],
        lambda g, y, x: g[xp.argsort(x)],
        [(6,)],
        "(n)",
    )
    yield xp.pair(
        "hardtanh: the mask from the output",
        lambda x: xp.clip(x, -1, 1),
        lambda g, y, x: g * (abs(x) <= 1),
        lambda g, y, x: g * (abs(y) <= 1),
        [(4, 5)],
    )
    yield xp.pair(
        "log2: 0.693 for ln 2",
        lambda x: xp.log2(x),
        lambda g, y, x: g / (x * float(np.log(2))),
        lambda g, y, x: g / (x * 0.693),
        [(4, 5)],
        positive=True,
    )
    yield xp.float32_pair(
        "logsumexp: off by 0.2%",
        logsumexp,
        lambda g, y, x: g * xp.exp(x - y),
        lambda g, y, x: g * xp.exp(x - y + 0.002),
        [(4, 5)],
        "(m,n)",
    )
    yield xp.float32_pair(
        "leaky relu: 0 for 0.01",
        lambda x: xp.where(x > 0, x, 0.01 * x),
        lambda g, y, x: xp.where(x > 0, g, 0.01 * g),
        lambda g, y, x: g * (x > 0),
        [(4, 5)],
    )


PAIRS = [pair for framework in ("torch", "jax") for pair in pairs(Library(framework))]
