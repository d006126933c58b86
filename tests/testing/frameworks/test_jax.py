from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from hypothesis import settings

import tinygrad_rnn as tg
from tinygrad_rnn.testing import GradientError, NothingChecked, check_gradients, gradcheck

jax = pytest.importorskip("jax")
jax_adapter = pytest.importorskip("tinygrad_rnn.testing.frameworks.jax_adapter")
jnp = jax.numpy
X = jnp.array([0.3, -1.2, 2.0])


def failure(*arguments, check=gradcheck, **options):
    with pytest.raises(GradientError) as caught:
        check(*arguments, **options)
    assert not isinstance(caught.value, NothingChecked), caught.value
    return caught.value


def rule(forward, backward):
    @jax.custom_vjp
    def mine(x):
        return forward(x)

    mine.defvjp(lambda x: (mine(x), x), lambda x, g: (backward(g, x),))
    return mine


tanh = rule(jnp.tanh, lambda g, x: g / jnp.cosh(x) ** 2)
wrong_tanh = rule(jnp.tanh, lambda g, x: 1.001 * g / jnp.cosh(x) ** 2)


@partial(jax.jit, static_argnames=["dtype", "squash"])
def lstm(weights, xs, dtype=None, squash=tanh):
    def step(state, x):
        h, c = state
        i, f, g, o = jnp.split(weights["W"] @ jnp.concat([x, h]) + weights["b"], 4)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * squash(c)
        return (h, c), h

    return jax.lax.scan(step, (jnp.zeros(4, dtype), jnp.zeros(4, dtype)), xs)


def lstm_inputs(seed):
    rng = np.random.default_rng(seed)
    weights = {"W": jnp.array(rng.normal(size=(16, 7)) / 2), "b": jnp.zeros(16)}
    return weights, jnp.array(rng.normal(size=(12, 3)))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("dtype", [None, "float32"])
def test_a_float32_lstm_passes_at_every_seed(seed, dtype):
    report = gradcheck(partial(lstm, dtype=dtype), *lstm_inputs(seed), rng=seed)
    assert report.checked == ["weights['W']", "weights['b']", "xs"]
    assert report.in_float32 == (dtype == "float32")


@pytest.mark.parametrize("dtype", [None, "float32"])
def test_a_wrong_rule_inside_a_scan(dtype):
    failure(partial(lstm, dtype=dtype, squash=wrong_tanh), *lstm_inputs(0))


@pytest.mark.parametrize("x", [X, np.ones(2), [0.5, 1.0], 0.5])
def test_the_rule_is_named(x):
    error = failure(wrong_tanh, x)
    assert (error.op, error.argument) == ("mine", 0)
    assert "1.001 times" in str(error)


@pytest.mark.parametrize("x64", [False, True])
def test_the_x64_flag_is_put_back(x64):
    def interrupted(x):
        raise KeyboardInterrupt

    with jax_adapter.enable_x64(x64):
        gradcheck(tanh, X)
        failure(wrong_tanh, X)
        with pytest.raises(KeyboardInterrupt):
            gradcheck(interrupted, X)
        assert jax.config.jax_enable_x64 == x64
    assert jnp.zeros(1).dtype == jnp.float32


def test_settings_indices_and_keys():
    @partial(jax.custom_vjp, nondiff_argnums=(0,))
    def scaled(factor, x):
        return factor * x

    scaled.defvjp(lambda factor, x: (factor * x, None), lambda factor, _, g: (factor * g,))
    report = gradcheck(scaled, 2.5, X)
    assert (report.checked, report.unchecked) == (["x"], ["factor"])

    def f(x, index, key, axis, mode):
        kept = jax.random.bernoulli(key, 0.8, x.shape)
        return {mode: (x * kept)[index].sum(axis), "best": x.argmax()}

    for key in (jax.random.key(0), jax.random.PRNGKey(0)):
        assert gradcheck(f, X, jnp.array([0, 0, 2]), key, 0, "sum").checked == ["x"]


def test_a_model_that_is_a_tree_of_its_parameters():
    @jax.tree_util.register_dataclass
    @dataclass
    class Model:
        scale: jax.Array

        def __call__(self, x):
            return x * wrong_tanh(self.scale)

    assert failure(Model(X), X).argument == "scale"
    assert "model.scale" in str(failure(lambda model: model(1.0), Model(X)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.sin(x) if x[0] > 0 else jnp.cos(x),
        lambda x: x[x > 0] ** 2,
        rule(lambda x: jnp.asarray(np.sin(x)), lambda g, x: g * np.cos(x)),
        rule(lambda x: jax.pure_callback(np.sin, x, x), lambda g, x: g * jnp.cos(x)),
        jax.vmap(jax.checkpoint(tanh)),
        jax.grad(lambda x: jnp.sin(x).prod()),
        jnp.fft.fft,
        lambda x: x * np.random.rand(),
    ],
)
def test_what_right_functions_do(f):
    assert len(gradcheck(f, X).checked) == 1
    failure(lambda x: f(wrong_tanh(x)), X)


def test_complex_inputs():
    assert gradcheck(rule(jnp.exp, lambda g, x: g * jnp.exp(x)), X + 1j).checked == ["x"]
    failure(rule(jnp.exp, lambda g, x: g * jnp.exp(x).conj()), X + 1j)


def test_casts_inside():
    def cast(f, dtype):
        return lambda x: f(x.astype(dtype)).astype(x.dtype)

    assert gradcheck(cast(tanh, jnp.float32), X).in_float32
    failure(cast(wrong_tanh, jnp.float32), X)
    with pytest.raises(NothingChecked, match="rounds to bfloat16"):
        gradcheck(cast(tanh, jnp.bfloat16), X)
    assert not gradcheck(lambda x: x * X * (x > 0).astype(jnp.float32), X).in_float32


def test_a_slope_that_rounding_hides_is_no_fault():
    gradcheck(lambda x: 1000 * jnp.tanh(x) - 1000, jnp.array([0.0, 18.0]))


@pytest.mark.parametrize(
    ("backward", "text"), [(lambda g, x: None, "returns None"), (lambda g, x: g[:2], "shape")]
)
def test_faults_of_form(backward, text):
    assert text in str(failure(rule(lambda x: 2 * x, backward), X))


def test_second_order():
    gradcheck(tanh, X, order=2)
    stopped = rule(jnp.sin, lambda g, x: g * jnp.cos(jax.lax.stop_gradient(x)))
    gradcheck(stopped, X)
    assert "wrong at order 2" in str(failure(stopped, X, order=2))


def test_a_drawn_failure_is_shrunk_and_its_code_runs(rerun):
    error = failure(wrong_tanh, check=check_gradients)
    assert rerun(error, jnp=jnp, mine=wrong_tanh) == "gradcheck(mine, jnp.array(0.0))"


def test_a_later_check_sees_a_changed_function():
    factors = [1.0]
    f = rule(lambda x: x, lambda g, x: factors[-1] * g)
    check_gradients(f, "(2)", settings=settings(max_examples=3))
    factors.append(2.0)
    failure(f, "(2)", check=check_gradients)


def test_inputs_of_two_frameworks_are_refused():
    with pytest.raises(TypeError, match="mix jax and tinygrad_rnn"):
        gradcheck(lambda a, b: a * b, X, tg.Tensor(1.0))
