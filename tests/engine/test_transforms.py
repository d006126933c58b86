import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg


def test_grad_nests_to_any_order():
    f = tg.sin
    for expected in (np.cos(1), -np.sin(1), -np.cos(1), np.sin(1), np.cos(1)):
        f = tg.grad(f)
        assert_allclose(f(1), expected)


def test_nested_transforms_do_not_confuse_their_variables():
    assert tg.grad(lambda x: x * tg.grad(lambda y: x + y)(1.0))(3.0) == 1
    assert tg.grad(lambda x: x * tg.grad(lambda y: x * y)(1.0))(3.0) == 6
    assert tg.grad(lambda x: x * tg.grad(lambda y: x * y)(x))(3.0) == 6


def test_arrays_give_arrays_and_tensors_stay_on_the_graph():
    w = tg.Parameter(2.0)
    derivative = tg.grad(lambda x: w * x**3)
    assert type(derivative(1.0)) is np.ndarray
    x = tg.Parameter(1.0)
    slope = derivative(x)
    assert (x.grad, w.grad) == (None, None)
    slope.backward()
    assert (x.grad, w.grad) == (12, 3)


def test_grad_works_under_no_grad():
    with tg.no_grad():
        assert tg.grad(tg.grad(lambda x: x**3))(2.0) == 12


def test_argnums_and_containers():
    def f(weights, x):
        return (weights["w"] * x + weights["b"][0]).sum()

    weights = {"w": np.array([1.0, 2.0]), "b": [np.array(0.5)], "unused": np.ones(3)}
    value, (d_weights, d_x) = tg.value_and_grad(f, (0, 1))(weights, [3, 4])
    assert value == 12
    assert_array_equal([d_weights["w"], d_x], [[3, 4], [1, 2]])
    assert d_weights["b"] == [2]
    assert_array_equal(d_weights["unused"], np.zeros(3))


def test_jacobian_jvp_and_vjp_agree_with_the_formula():
    rng = np.random.default_rng(0)
    W, x, t, v = (rng.normal(size=shape) for shape in [(2, 3), 3, 3, 2])
    J = (1 - np.tanh(W @ x) ** 2)[:, None] * W

    def f(x):
        return tg.tanh(W @ x)

    assert_allclose(tg.jacobian(f)(x), J)
    y, pushed = tg.jvp(f, (x,), (t,))
    assert (type(y), type(pushed)) == (np.ndarray, np.ndarray)
    assert_allclose([y, pushed], [f(x), J @ t])
    assert_allclose(tg.vjp(f, x)[1](v)[0], v @ J)


def test_several_outputs():
    def f(x):
        y = x * x
        return y, y, x.sum()

    x = np.array([1.0, 2.0])
    first, second, third = tg.jacobian(f)(x)
    assert_array_equal([first, second], [np.diag([2, 4])] * 2)
    assert_array_equal(third, [1, 1])
    assert tg.jvp(f, (x,), (np.ones(2),))[1][2] == 2


def test_hessian_and_its_product_with_a_vector():
    A = np.array([[1.0, 2.0], [0.0, 3.0]])

    def f(x):
        return x @ A @ x

    assert_allclose(tg.hessian(f)([1.0, 1.0]), A + A.T)
    assert_allclose(tg.jvp(tg.grad(f), ([1.0, 1.0],), ([1.0, 0.0],))[1], [2, 2])
    assert_allclose(tg.grad(lambda x: tg.jvp(tg.sin, (x,), (x,))[1])(1.0), np.cos(1) - np.sin(1))
    assert tg.jacobian(tg.tanh)(np.zeros((0, 2))).shape == (0, 2, 0, 2)
    assert_array_equal(tg.hessian(lambda x: x.sum())([1.0, 2.0]), np.zeros((2, 2)))


def test_a_pullback_uses_the_values_that_the_function_saw():
    w = tg.Parameter(2.0)
    _, pull_back = tg.vjp(lambda x: w * x, tg.Parameter(1.0))
    w.data = 5.0
    assert pull_back(1.0)[0].item() == 2


def test_a_rule_in_plain_numpy_serves_first_order_and_refuses_the_second():
    @tg.primitive(lambda g, y, x: g * np.cosh(x))
    def sinh(x):
        return np.sinh(x)

    assert_allclose(tg.grad(sinh)(tg.Tensor(1.0)).data, np.cosh(1))
    with pytest.raises(TypeError, match=r"rule of sinh works only on plain arrays"):
        tg.grad(tg.grad(sinh))(1.0)


def test_bad_calls():
    with pytest.raises(ValueError, match=r"tg\.jacobian"):
        tg.grad(tg.tanh)([1.0, 2.0])
    with pytest.raises(ValueError, match="argnums is 1"):
        tg.grad(tg.tanh, 1)(1.0)
    with pytest.raises(TypeError, match=r"jvp\(f, \(x,\), \(t,\)\)"):
        tg.jvp(tg.tanh, np.ones(2), np.ones(2))
    with pytest.raises(ValueError, match="shape"):
        tg.jvp(tg.tanh, (np.ones(2),), (np.ones(3),))


def cubes_with_aux(x):
    return tg.sum(x**3), {"half": x / 2, "note": "text", "counts": [1, 2]}


@pytest.mark.parametrize(
    ("transformed", "expected"),
    [
        (tg.grad(cubes_with_aux, has_aux=True), [3, 12]),
        (tg.jacobian(cubes_with_aux, has_aux=True), [3, 12]),
        (tg.hessian(cubes_with_aux, has_aux=True), [[6, 0], [0, 12]]),
        (lambda x: tg.value_and_grad(cubes_with_aux, has_aux=True)(x)[0], 9),
        (lambda x: tg.vjp(cubes_with_aux, x, has_aux=True)[::2], 9),
        (lambda x: tg.jvp(cubes_with_aux, (x,), (np.ones(2),), has_aux=True)[1:], 15),
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: tg.jit(f, backend="numpy")])
def test_an_auxiliary_result_is_passed_on(transformed, expected, wrap):
    result, aux = wrap(transformed)(np.array([1.0, 2.0]))
    assert result.tolist() == expected
    assert type(aux["half"]) is np.ndarray
    assert (aux["half"].tolist(), aux["note"], aux["counts"]) == ([0.5, 1], "text", [1, 2])


def test_an_outer_transform_differentiates_an_auxiliary_result():
    inner = tg.grad(lambda x: (x * x, x**3), has_aux=True)
    assert tg.grad(lambda x: inner(x)[1])(2.0) == 12


def test_has_aux_and_the_functions_result_must_agree():
    with pytest.raises(TypeError, match="must return a pair"):
        tg.grad(lambda x: x, has_aux=True)(np.ones(2))
    with pytest.raises(TypeError, match="has_aux=True"):
        tg.grad(lambda x: (x.sum(), x))(np.ones(2))
