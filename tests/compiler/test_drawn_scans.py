"""`scan`, however it is run, equals a loop that is written by hand, for bodies that are drawn."""

from collections import namedtuple

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_rnn as tg
from tinygrad_rnn.engine.graph import value_of
from tinygrad_rnn.engine.trees import leaves, with_leaves

WIDTH = 3
Pair = namedtuple("Pair", "h c")
STATES = [0, (0, 0), [0, 0, 0], Pair(0, 0), {"a": 0, "rest": (0, [0])}, ()]
OUTPUTS = [None, 0, (0, None, 0), {"y": [0]}]


def draws_like(a, rng):
    return tg.random_like(tg.Tensor(np.zeros(a.shape)), rng=rng)


# Each line of a body makes a value from two earlier ones, the weights `w` and this step's token.
LINES = {
    "add": lambda a, b, w, token: a + b,
    "gate": lambda a, b, w, token: tg.sigmoid(a) * b,
    "product": lambda a, b, w, token: tg.tanh(a @ w["W"]),
    "linear": lambda a, b, w, token: tg.linear(tg.concat([a, b], axis=-1), w["V"], w["b"]),
    "transposed": lambda a, b, w, token: tg.tanh(w["W"] @ a.T + w["W"].T @ b.T).T,
    "peephole": lambda a, b, w, token: a * w["b"],
    "slices": lambda a, b, w, token: tg.concat([a[..., 1:], b[..., :1]], axis=-1),
    "mirror": lambda a, b, w, token: a[..., ::-1],
    "softmax": lambda a, b, w, token: tg.softmax(a),
    "mean": lambda a, b, w, token: a - b.mean(),
    "summed": lambda a, b, w, token: (a[..., None] * w["W"]).sum(axis=-2),
    "largest": lambda a, b, w, token: (a[..., None] + w["W"]).max(axis=-2),
    "attend": lambda a, b, w, token: tg.softmax(a @ w["table"].T) @ w["table"],
    "choose": lambda a, b, w, token: tg.where(a > 0.1, a, b / 2),
    "detach": lambda a, b, w, token: tg.Tensor(0.5) * (a * tg.Tensor(1.0)).detach() + b,
    "embed": lambda a, b, w, token: a + w["table"][token],
    "weights alone": lambda a, b, w, token: tg.broadcast_to(tg.tanh(w["b"]), a.shape),
    "dropout": lambda a, b, w, token: tg.where(draws_like(a, w["rng"]) < 0.7, a, 0),
}


@st.composite
def problems(draw):
    state, output = draw(st.sampled_from(STATES)), draw(st.sampled_from(OUTPUTS))
    count = len(leaves(state)) + 1
    lines = []
    for name in draw(st.lists(st.sampled_from(sorted(LINES)), min_size=1, max_size=6)):
        lines.append((name, draw(st.integers(0, count - 1)), draw(st.integers(0, count - 1))))
        count += 1
    values = st.integers(0, count - 1).map(lambda back: count - 1 - back)
    return Problem(
        lines,
        with_leaves(state, [draw(values) for _ in leaves(state)]),
        with_leaves(output, [None if x is None else draw(values) for x in leaves(output)]),
        batch=draw(st.sampled_from([(), (1,), (2,), (9,)])),
        reverse=draw(st.booleans()),
        scored=draw(st.lists(st.booleans(), min_size=6, max_size=6)),
        learned=draw(st.lists(st.booleans(), min_size=4, max_size=4)),
    )


class Problem(namedtuple("Problem", "lines state output batch reverse scored learned")):
    """`state` and `output` say which values a step returns. `scored` says which the loss reads."""

    def arguments(self, steps, seed):
        rng = np.random.default_rng(seed)
        shape = (steps, *self.batch)
        return rng.normal(size=(*shape, WIDTH)), rng.integers(-4, 4, shape)

    def weights(self):
        rng = np.random.default_rng(0)
        shapes = {"W": (WIDTH, WIDTH), "V": (WIDTH, 2 * WIDTH), "b": WIDTH, "table": (4, WIDTH)}
        w = {name: tg.Parameter(rng.normal(size=s) / 2, name) for name, s in shapes.items()}
        first = [rng.normal(size=(*self.batch, WIDTH)) for _ in leaves(self.state)]
        kinds = [tg.Parameter if learned else np.array for learned in self.learned[:3]]
        w["first"] = [kind(x) for kind, x in zip(kinds, first, strict=False)]
        w["scale"] = tg.Tensor(1.0, requires_grad=self.learned[3])
        return w | {"rng": rng}

    def forward(self, scan, w, xs, tokens):
        def body(state, given):
            values = [*leaves(state), given["x"]]
            for name, i, j in self.lines:
                values.append(LINES[name](values[i], values[j], w, given["token"]))
            return tuple(
                with_leaves(tree, [None if i is None else values[i] for i in leaves(tree)])
                for tree in (self.state, self.output)
            )

        given = {"x": xs * w["scale"], "token": tokens}
        results = scan(body, with_leaves(self.state, w["first"]), given, reverse=self.reverse)
        parts = [x for x in leaves(results) if x is not None]
        terms = [tg.sin(x).sum() for x, scored in zip(parts, self.scored, strict=False) if scored]
        return sum(terms, w["b"].sum()), parts

    def trainer(self, scan):
        w = self.weights()
        parameters = [x for x in leaves(w) if getattr(x, "requires_grad", False)]

        def update(xs, tokens):
            for p in parameters:
                p.grad = None
            loss, parts = self.forward(scan, w, xs, tokens)
            loss.backward()
            return loss, parts, [p.grad for p in parameters]

        return update


def by_hand(f, state, xs, reverse):
    steps = range(len(xs["token"]))
    ys = {}
    for t in reversed(steps) if reverse else steps:
        state, ys[t] = f(state, {name: x[t] for name, x in xs.items()})
    parts = zip(*[leaves(ys[t]) for t in steps], strict=True)
    return state, with_leaves(ys[0], [None if y[0] is None else tg.stack(y) for y in parts])


def assert_same(actual, expected):
    for a, e in zip(leaves(actual), leaves(expected), strict=True):
        assert (a is None) == (e is None)
        if e is not None:
            assert np.shape(a) == np.shape(e)
            assert_allclose(value_of(a), value_of(e), rtol=1e-8, atol=1e-9)


def as_source(f, *arguments):
    namespace = {}
    exec(tg.source(f, *arguments), namespace)
    return namespace[f.__name__]


lengths = st.integers(1, 7)
fewer = settings(max_examples=settings().max_examples // 3)


@given(problems(), st.lists(lengths, min_size=2, max_size=3))
def test_values_and_gradients_under_jit(jit, problem, lengths):
    expected, fast = problem.trainer(by_hand), jit(problem.trainer(tg.scan))
    for seed, steps in enumerate(lengths):
        arguments = problem.arguments(steps, seed)
        assert_same(fast(*arguments), expected(*arguments))


@given(problems(), lengths)
def test_values_and_gradients_plainly_and_as_source(problem, steps):
    expected, plain = problem.trainer(by_hand), problem.trainer(tg.scan)
    program = as_source(problem.trainer(tg.scan), *problem.arguments(steps, 0))
    for seed in (1, 2):
        arguments = problem.arguments(steps, seed)
        right = expected(*arguments)
        assert_same(plain(*arguments), right)
        assert_same(program(*arguments), right)


# The gradient of the one result that is used reaches a part of the state only at the first step.
REACHED_LAST = Problem(
    [("attend", 0, 0), ("add", 0, 0)],
    [4, 5, 5],
    (5, None, 5),
    batch=(),
    reverse=False,
    scored=[False, False, False, False, True],
    learned=[False, False, True, False],
)

# The inputs need three steps to reach the one result that is used. In two, they get no gradient.
NOT_YET_REACHED = REACHED_LAST._replace(
    state=[2, 3, 1], scored=[True, False, False, False, False], learned=[False, True, True, True]
)


@fewer
@given(problems(), lengths)
@example(REACHED_LAST, 3)
@example(NOT_YET_REACHED, 2)
def test_gradients_through_a_jitted_scan(jit, problem, steps):
    found = []
    for wrap, scan in [(jit, tg.scan), (lambda f: f, by_hand)]:
        w = problem.weights()
        forward = wrap(lambda *given, w=w, scan=scan: problem.forward(scan, w, *given)[1])
        parts = forward(*problem.arguments(steps, 0))
        terms = [tg.sin(x).sum() for x, used in zip(parts, problem.scored, strict=False) if used]
        sum(terms, w["b"].sum()).backward()
        found.append([parts, [x.grad for x in leaves(w) if isinstance(x, tg.Tensor)]])
    assert_same(*found)


@fewer
@given(problems(), lengths, st.data())
def test_an_error_at_any_step_is_the_plain_calls(jit, problem, steps, data):
    problem = problem._replace(lines=[*problem.lines, ("embed", 0, 0)])  # Nothing reads it.
    xs, tokens = problem.arguments(steps, 0)
    wrong = tokens.copy()
    wrong[data.draw(st.integers(0, steps - 1))] = 4
    with pytest.raises(IndexError) as plain:
        problem.trainer(by_hand)(xs, wrong)

    fast = jit(problem.trainer(tg.scan))
    for _ in ("as the first call", "after a good call"):
        with pytest.raises(IndexError) as error:
            fast(xs, wrong)
        assert str(error.value).endswith(str(plain.value).partition(": ")[2])
        fast(xs, tokens)
    with pytest.raises(IndexError):
        as_source(problem.trainer(tg.scan), xs, tokens)(xs, wrong)


@fewer
@given(problems(), st.integers(1, 4))
def test_second_derivatives(jit, problem, steps):
    def curvature(scan):
        w = problem.weights()

        def loss(W, xs, tokens):
            return problem.forward(scan, w | {"W": W}, xs, tokens)[0]

        def of(W, xs, tokens):
            return tg.grad(lambda W: tg.sin(tg.grad(loss)(W, xs, tokens)).sum())(W)

        return of

    arguments = np.eye(WIDTH)[::-1] / 2 + 0.1, *problem.arguments(steps, 0)
    expected = curvature(by_hand)(*arguments)
    assert_same(curvature(tg.scan)(*arguments), expected)
    assert_same(jit(curvature(tg.scan))(*arguments), expected)
