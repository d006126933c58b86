"""Every built-in rule, spoiled in each of several ways, must be caught and blamed."""

import numpy as np
import pytest

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.engine.ops.elementwise import identity
from tinygrad_rnn.engine.ops.indexing import ARRAY, SparseGradient, fill, scatter
from tinygrad_rnn.engine.ops.log_space import masked_softmax, masked_subtract
from tinygrad_rnn.engine.ops.losses import minus_one_hot
from tinygrad_rnn.engine.ops.statistics import deviation, masked_divide
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.testing import GradientError, gradcheck
from tinygrad_rnn.testing.catalogue import OPS

MASK, REPEATS = np.tri(3, dtype=bool), np.array([0, 0, 2])
A, B = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3, 3))


def broadcasting(op):
    return [op, lambda a, b: op(a, b[0]), lambda a, b: op(a[0], b)]


# Ways to use each op on two positive 3 × 3 matrices. The last thing that each does is that op.
USES = {
    "add": broadcasting(np.add),
    "subtract": broadcasting(np.subtract),
    "hadamard": broadcasting(np.multiply),
    "divide": broadcasting(np.divide),
    "power": [*broadcasting(np.power), lambda a, b: a**3],
    "maximum": broadcasting(tg.maximum),
    "minimum": broadcasting(tg.minimum),
    "logaddexp": broadcasting(tg.logaddexp),
    "expm1": [lambda a, b: tg.expm1(a)],
    "log1p": [lambda a, b: tg.log1p(a)],
    "softplus": [lambda a, b: tg.softplus(a)],
    "log_sigmoid": [lambda a, b: tg.log_sigmoid(a)],
    "logsumexp": [lambda a, b: tg.logsumexp(a, axis=0)],
    "masked_subtract": broadcasting(masked_subtract),
    "masked_softmax": [lambda a, b: masked_softmax(a, axis=0)],
    "einsum": [lambda a, b: tg.einsum("ij,kj->ik", a, b)],
    **{
        name: [lambda a, b, name=name: getattr(tg, name)(a, axis=1)]
        for name in ("cumsum", "var", "std", "flip")
    },
    "masked_divide": broadcasting(masked_divide),
    "deviation": [lambda a, b: deviation(a, axis=1)],
    "norm": [lambda a, b, p=p: tg.linalg.norm(a, p, axis=1) for p in (2, 1, 3, np.inf)],
    "roll": [lambda a, b: tg.roll(a, 1, axis=1)],
    "tile": [lambda a, b: tg.tile(a, (2, 1))],
    "repeat": [lambda a, b: tg.repeat(a, 2, axis=1), lambda a, b: tg.repeat(a, [2, 0, 1], axis=1)],
    "pad": [lambda a, b: tg.pad(a, (1, 2)), lambda a, b: tg.pad(a, 1, mode="reflect")],
    "take_along_axis": [lambda a, b: tg.take_along_axis(a, REPEATS[None], axis=1)],
    "hstack": [lambda a, b: tg.hstack([a, b])],
    "vstack": [lambda a, b: tg.vstack([a, b[0]])],
    "minus_one_hot": [lambda a, b: minus_one_hot(a, REPEATS)],
    "row_cross_entropy": [lambda a, b: tg.cross_entropy(a, REPEATS, reduction="none")],
    "where": broadcasting(lambda a, b: tg.where(MASK, a, b)),
    "negative": [lambda a, b: -a],
    **{
        name: [lambda a, b, name=name: getattr(tg, name)(a - b)]
        for name in ("exp", "sin", "cos", "tanh", "sigmoid", "abs", "relu")
    },
    **{
        name: [lambda a, b, name=name: getattr(tg, name)(a)]
        for name in ("log", "sqrt", "transpose")
    },
    **{
        name: [lambda a, b, name=name: getattr(tg, name)(a, axis=1)]
        for name in ("sum", "mean", "max", "min", "softmax", "log_softmax")
    },
    "astype": [lambda a, b: a.astype(np.float32)],
    "identity": [lambda a, b: identity(a)],
    "outer": [lambda a, b: tg.outer(a[0], b[0])],
    "matmul": [
        *broadcasting(tg.matmul),
        lambda a, b: a @ tg.stack([b, a]),
        lambda a, b: a[0] @ tg.stack([b, a]),
        lambda a, b: tg.stack([b, a]) @ b[0],
    ],
    "linear": [lambda a, b: tg.linear(a, b, b[0]), lambda a, b: tg.linear(a[0], b)],
    "reshape": [lambda a, b: a.reshape(1, 3, 3)],
    "broadcast_to": [lambda a, b: tg.broadcast_to(a, shape=(2, 3, 3))],
    "concat": [lambda a, b: tg.concat([a, b])],
    "stack": [lambda a, b: tg.stack([a, b])],
    "getitem": [lambda a, b: a[REPEATS]],
    "scatter": [lambda a, b: scatter(a, REPEATS, b, patterns=((ARRAY,), (...,)), shape=(3, 3))],
    "cross_entropy": [lambda a, b: tg.cross_entropy(a, REPEATS)],
}


def each_gradient(change):
    """A mutation that changes what a rule returns: `change(gradient, its input)`."""

    def one(gradient, x):
        if gradient is None:
            return None
        if isinstance(gradient, SparseGradient):
            whole = np.zeros(x.shape)
            np.add.at(whole, fill(gradient.pattern, gradient.indices), gradient.gradient)
            gradient = whole
        return change(gradient, x)

    def mutate(rule, position):
        def mutant(g, y, *inputs, **options):
            found = rule(g, y, *inputs, **options)
            if isinstance(found, list):
                return [one(*pair) for pair in zip(found, inputs, strict=True)]
            return one(found, inputs[position])

        return mutant

    return mutate


def flipped(x):
    return np.swapaxes(x, -1, -2) if np.ndim(x) > 1 else x


def wrong_operand(rule, position):
    def mutant(g, y, *inputs, **options):
        floats = [i for i, x in enumerate(inputs) if np.asarray(x).dtype.kind == "f"]
        inputs, first = list(inputs), floats[0]
        if len(floats) > 1:
            inputs[first], inputs[floats[1]] = inputs[floats[1]], inputs[first]
        else:
            y, inputs[first] = inputs[first], y
        found = rule(g, y, *inputs, **options)
        return found[::-1] if isinstance(found, list) and len(floats) == len(found) > 1 else found

    return mutant


def operands_transposed(rule, position):
    return lambda g, y, *inputs, **options: rule(g, y, *map(flipped, inputs), **options)


def overwrite(rule, position):
    """Where an element was used many times, the last use's gradient replaces the others."""

    def mutant(g, y, x, *rest, **options):
        found, shape = rule(g, y, x, *rest, **options), np.shape((x, *rest)[position])
        if not isinstance(found, list):
            return found[(-1,) * (np.ndim(found) - len(shape))]
        if isinstance(found[0], SparseGradient):
            whole = np.zeros(shape)
            whole[fill(found[0].pattern, found[0].indices)] = found[0].gradient
            return [whole, *found[1:]]
        return found

    return mutant


MUTATIONS = {
    "sign": each_gradient(lambda gradient, x: -gradient),
    "factor": each_gradient(lambda gradient, x: 1.01 * gradient),
    "result transposed": each_gradient(lambda gradient, x: flipped(gradient)),
    "operands transposed": operands_transposed,
    "wrong operand": wrong_operand,
    "overwrite": overwrite,
}


class Host(nn.Cell):
    """A cell with one use of an op in it."""

    def __init__(self, use):
        super().__init__()
        self.use, self.b = use, tg.Parameter(B)

    def forward(self, x, h):
        return tg.tanh(self.use(tg.sigmoid(h) + x, self.b).mean())


def sixty_steps(use):
    cell = Host(use)

    def run(h):
        for _ in range(60):
            h = cell(A - 0.5, h)
        return h

    return run


def gradients(use):
    """What the engine computes, with no checker involved."""
    a, b = tg.Parameter(A), tg.Parameter(B)
    y = use(a, b)
    try:
        y.backward(np.random.default_rng(1).normal(size=y.shape))
    except (ValueError, IndexError):
        return np.nan
    return np.array([np.zeros((3, 3)) if x.grad is None else x.grad for x in (a, b)])


def op_of(use):
    return use(tg.Tensor(A), tg.Tensor(B)).op


def test_every_rule_has_a_use():
    assert all(op_of(use).name == name for name, uses in USES.items() for use in uses)
    no_slope = {op.name for op in vars(tg.engine.ops.logic).values() if isinstance(op, Primitive)}
    assert set(USES) == set(OPS) - no_slope


@pytest.mark.parametrize("name", USES)
def test_mutants_are_caught_and_blamed(name, monkeypatch, record_property):
    op = op_of(USES[name][0])
    rules, right = op.rules, {use: gradients(use) for use in USES[name]}
    for position, rule in enumerate(rules):
        for kind, mutate in MUTATIONS.items() if rule else ():
            spoiled = (*rules[:position], mutate(rule, position), *rules[position + 1 :])
            monkeypatch.setattr(op, "rules", spoiled)
            with np.errstate(all="ignore"):
                uses = [u for u in right if not np.allclose(gradients(u), right[u], 1e-9, 1e-12)]
            assert uses or kind not in ("sign", "factor")  # the others may change nothing
            record_property("mutant" if uses else "equivalent", f"{name} {position} {kind}")
            checks = [(use, A, B) for use in uses] + [(sixty_steps(use), 0.1) for use in uses[:1]]
            for check in checks:
                with pytest.raises(GradientError) as caught:
                    gradcheck(*check)
                error = caught.value
                assert error.op == name, (kind, str(error))
                assert op.variadic or error.argument == position, (kind, str(error))
                assert error.step == (None if len(check) == 3 else 1)
                assert len(str(error).splitlines()) <= 15


def test_a_scatter_that_overwrites_is_blamed_on_indexing(monkeypatch):
    def overwriting(gradient, *indices, patterns, shape):
        total = np.zeros(shape)
        total[fill(patterns[0], indices)] = gradient
        return total

    monkeypatch.setattr(scatter, "forward", overwriting)
    with pytest.raises(GradientError) as caught:
        gradcheck(sixty_steps(USES["getitem"][0]), 0.1)
    assert caught.value.op == "getitem"
