import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim


def with_gradients(*gradients, dtype=np.float64):
    params = [tg.Parameter(np.zeros_like(g), dtype=dtype) for g in gradients]
    for p, g in zip(params, gradients, strict=True):
        p.grad = g
    return params


@pytest.mark.parametrize(
    ("unit", "dtype", "limit", "clipped_unit"),
    [
        (2.5, np.float64, 5, 1),
        (0.6, np.float64, 5, 0.6),
        (0, np.float64, 5, 0),
        (2.5, np.float64, np.inf, 2.5),
        (1e20, np.float32, 1, 0.2),
        (1e-30, np.float32, 1, 1e-30),
        (1e200, np.float64, 1, 0.2),
        (1e-200, np.float64, 1, 1e-200),
    ],
)
def test_clipping_scales_all_gradients_together(unit, dtype, limit, clipped_unit):
    a, b = with_gradients([[3.0 * unit]], -4.0 * unit, dtype=dtype)
    norm = optim.clip_grad_norm([a, b, tg.Parameter(1.0)], limit)
    assert type(norm) is float
    assert_allclose(norm, 5 * unit, rtol=1e-6)
    assert_allclose([a.grad.item(), b.grad], [3 * clipped_unit, -4 * clipped_unit], rtol=1e-6)
    assert a.grad.dtype == dtype


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("gradient", "limit", "message"),
    [
        (1, -1, "above 0, not -1"),
        (1, np.nan, "not nan"),
        (np.nan, 1, "is nan"),
        (np.inf, 1, "is inf"),
    ],
)
def test_clipping_that_cannot_be_done_changes_nothing(dtype, gradient, limit, message):
    params = with_gradients([9.0], [gradient], dtype=dtype)
    with pytest.raises(ValueError, match=message):
        optim.clip_grad_norm(params, limit)
    assert_array_equal([p.grad for p in params], [[9], [gradient]])


def test_a_shared_parameter_is_clipped_and_updated_once():
    (p,) = with_gradients([3.0, 4.0])
    assert optim.clip_grad_norm([p, p], 2.5) == optim.clip_grad_norm(p, 9) * 2 == 5
    optim.SGD([p, p], 1).step()
    assert_array_equal(p.data, [-1.5, -2])


def test_momentum_and_a_rate_that_changes():
    (p,) = with_gradients(1.0)
    optimizer = optim.SGD([p], 1, momentum=0.5)
    optimizer.step()
    optimizer.lr *= 0.5
    optimizer.step()
    optimizer.zero_grad()
    optimizer.step()
    assert (p.item(), p.grad, optimizer.lr) == (-1 - 0.5 * 1.5, None, 0.5)


def test_adams_first_step_is_the_rate_whatever_the_gradient():
    params = with_gradients([1e-3, -1e3], dtype=np.float32) + with_gradients([7.0, 0])
    optim.Adam(params, 0.1).step()
    assert_allclose([p.data for p in params], [[-0.1, 0.1], [-0.1, 0]], rtol=1e-4)
    assert [p.dtype for p in params] == [np.float32, np.float64]


def test_a_state_dict_rewinds_an_optimiser():
    (p,) = with_gradients([1.0, 2.0])
    optimizer = optim.Adam([p], 0.1)
    fresh = optimizer.state_dict()
    optimizer.step()
    first = p.data.copy()
    p.data, p.grad, optimizer.lr = 0, [5.0, -5.0], 3
    optimizer.step()
    p.data, p.grad = 0, [1.0, 2.0]
    optimizer.load_state_dict(fresh)
    optimizer.step()
    assert_array_equal(p.data, first)


def adamw_run(dtype=np.float64):
    layer = nn.Linear(2, 2, rng=0, dtype=dtype)
    optimizer = optim.AdamW(layer.parameters(), 0.1, weight_decay=0.5)

    def update():
        optimizer.zero_grad()
        (layer(np.ones(2, dtype)) ** 2).sum().backward()
        optimizer.step()

    return layer, optimizer, update


@pytest.mark.parametrize("backend", ["numpy", "auto"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adamw_under_jit_decays_at_the_scheduled_rate(backend, dtype):
    weights = []
    for wrap in (lambda f: f, lambda f: tg.jit(f, backend=backend)):
        layer, optimizer, update = adamw_run(dtype)
        update = wrap(update)
        for _ in range(5):
            update()
            optimizer.lr *= 0.5
        weights.append(layer.weight.data)
    assert_allclose(*weights, atol=10 * np.finfo(dtype).eps, strict=True)


def test_adamw_resumes_from_a_file_and_is_not_taken_for_adam(tmp_path):
    (layer, optimizer, update), (again, resumed, update_again) = adamw_run(), adamw_run()
    update()
    nn.save(layer, tmp_path / "run.safetensors", optimizer)
    nn.load(again, tmp_path / "run.safetensors", resumed)
    update()
    update_again()
    assert_array_equal(again.weight.data, layer.weight.data)
    adam = optim.Adam(again.parameters(), weight_decay=0.5)
    with pytest.raises(ValueError, match="its optimiser is AdamW"):
        nn.load(again, tmp_path / "run.safetensors", adam)


P = [tg.Parameter(1.0)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: optim.SGD([], 0.1), "SGD got no parameters"),
        (lambda: optim.clip_grad_norm(iter([]), 1), "got no parameters"),
        (lambda: optim.Adam(nn.Linear(1, 1), 0.1), r"not Linear\. Pass model\.parameters"),
        (lambda: optim.SGD([P[0] * 2], 0.1), "not the result"),
        (lambda: optim.SGD([tg.Tensor(1.0)], 0.1), "gets no gradient"),
        (lambda: optim.SGD(P, -0.1), "lr must be"),
        (lambda: optim.SGD(P, np.nan), "lr must be"),
        (lambda: optim.SGD(P, 0.1, momentum=-1), "momentum must be"),
        (lambda: optim.Adam(P, 0.1, betas=(0.9, 1)), "betas must be"),
    ],
)
def test_impossible_settings_are_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
