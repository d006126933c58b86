import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg


def test_dtypes():
    assert tg.Tensor([1.5]).dtype == tg.Parameter([1]).dtype == np.float64
    assert tg.Tensor([1]).dtype.kind == "i"
    assert tg.Parameter(np.ones(1, np.float32)).dtype == np.float32
    for bad in ("text", None, [1j]):
        with pytest.raises(TypeError, match="a Tensor holds"):
            tg.Tensor(bad)


def test_it_prints_its_name_value_and_op():
    assert repr((tg.Tensor([1.0]) * 2).named("y")) == "Tensor([2.], name='y', op=hadamard)"
    assert f"{tg.Parameter(0.12345):.2f}" == "0.12"


def test_users_arrays_are_copied_and_stay_writable():
    a, index, w = np.array([3.0]), np.array([0]), tg.Parameter([1.0, 1.0])
    y = w[index] * a
    a[0], index[0] = 100, 1
    y.backward()
    assert_array_equal(w.grad, [3, 0])


def through_a_held_view(p):
    view = p.data
    view[0, 0] += 1
    view[0, 0] += 1
    view += 1


def row_in_place(p):
    p.data[0] += 2


def nested_index(p):
    p.data[1][0] = 5


def masked(p):
    p.data[p.data == 0] = 4


def descend(p):
    with tg.no_grad():
        p -= 0.5 * np.ones((2, 2))


def by_a_tensor(p):
    p.data -= tg.Tensor(0.5) * np.ones(2)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (through_a_held_view, [[3, 1], [1, 1]]),
        (row_in_place, [[2, 2], [0, 0]]),
        (nested_index, [[0, 0], [5, 0]]),
        (masked, 4),
        (descend, -0.5),
        (by_a_tensor, -0.5),
        (lambda p: p.data.__setitem__(slice(None), 3), 3),
        (lambda p: setattr(p, "data", np.eye(2)), np.eye(2)),
        (lambda p: np.clip(p.data, 1, 2, out=p.data), 1),
        (lambda p: np.add.at(p.data, [0, 0], 1), [[2, 2], [0, 0]]),
    ],
)
def test_a_write_gives_the_leaf_a_new_array_and_spares_the_record(write, expected):
    p = tg.Parameter(np.zeros((2, 2)), dtype=np.float32)
    y = p * p
    write(p)
    assert_array_equal(p.data, expected)
    assert p.dtype == np.float32
    assert_array_equal(y.arrays[0], 0)


@pytest.mark.parametrize(
    "write",
    [
        lambda p: p.data.fill(1),
        lambda p: p.data.T.__setitem__(0, 1),
        lambda p: p.data.reshape(-1).__iadd__(1),
        lambda p: np.copyto(p.data, 1),
        lambda p: (p * 2).data.__setitem__(0, 1),
        lambda p: setattr(p * 2, "data", 1),
        lambda p: setattr(p, "data", np.ones(3)),
    ],
)
def test_other_writes_raise(write):
    p = tg.Parameter(np.zeros((2, 2)))
    with pytest.raises((ValueError, RuntimeError)):
        write(p)
    assert_array_equal(p.data, 0)


def test_a_copy_of_the_data_is_an_ordinary_array():
    p = tg.Parameter([1.0, 2.0])
    mine = p.data.copy()
    mine[0] = 5
    mine += 1
    assert_array_equal([mine, p.data], [[6, 3], [1, 2]])
    assert type(p.data + 1) is np.ndarray


def test_a_running_total_stays_on_the_graph():
    w, total = tg.Parameter(2.0), tg.Tensor(0.0)
    for _ in range(3):
        total += w * w
    total.backward()
    assert w.grad == 12
    with pytest.raises(RuntimeError, match="no_grad"):
        w += total


def test_an_in_place_product_never_drops_its_slope():
    def f(x):
        x *= 3
        return (x * x).sum()

    assert_array_equal(tg.grad(f)(np.array([1.0, 2.0])), [18, 36])
    h = tg.Parameter(1.0)
    with pytest.raises(RuntimeError, match="would cut the graph"):
        h *= 0.5
    assert h.item() == 1


def test_results_never_change_under_no_grad_either():
    with tg.no_grad():
        h, seen = tg.Parameter(1.0) * 0, []
        for _ in range(3):
            h += 1
            seen.append(h)
    assert [h.item() for h in seen] == [1, 2, 3]


def test_a_held_view_reads_its_own_writes():
    p = tg.Parameter([1.0, 2.0])
    view = p.data
    view[0] = 5
    view[:] = view * 2
    assert (p.data.tolist(), view.sum()) == ([10, 4], 14)


def test_an_op_that_reuses_a_buffer_cannot_change_the_record():
    buffer = np.empty(4)

    @tg.primitive(lambda g, y, x: g * y)
    def exp(x):
        return np.exp(x, out=buffer[:1])

    assert_allclose(tg.grad(lambda x: (exp(x) + exp(2 * x)).sum())([1.0]), np.e + 2 * np.e**2)


def test_assigning_to_a_part_suggests_building_a_new_tensor():
    with pytest.raises(TypeError, match=r"tg\.stack, tg\.concat"):
        tg.Tensor([1.0, 2.0, 3.0])[:2] = tg.Parameter([0.0, 0.0])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.array([2.0, 3.0]) * x,
        lambda x: np.eye(2) @ x,
        lambda x: np.tanh(x),
        lambda x: np.square(np.abs(x)),
        lambda x: np.dot(x, x),
        lambda x: np.concatenate([x, np.ones(2)], axis=0),
        lambda x: np.where(np.zeros(2) < x, x, 0),
        lambda x: np.clip(x, 0, 1),
        lambda x: np.mean(np.expand_dims(x, 0), axis=1),
        lambda x: np.stack(np.split(x, 2)) + np.ones_like(x),
    ],
)
def test_numpy_functions_stay_on_the_graph(f):
    a = np.array([0.5, -2.0])
    y = f(tg.Parameter(a))
    assert y.requires_grad
    assert_allclose(y.data, f(a))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (np.cumprod, "cumprod has no matching op"),
        (np.arctan, "arctan has no matching op"),
        (np.linalg.inv, "linalg.inv has no matching op"),
        (np.add.reduce, "add.reduce has no matching op"),
        (lambda x: np.ones(2).__iadd__(x), r"a = a \+ t"),
        (np.asarray, "would cut the graph"),
        (lambda x: tg.Tensor([x[0], x[1]]), "tg.stack"),
        (lambda x: tg.tanh([x[0], x[1]]), "tg.stack"),
        (lambda x: math.exp(x[0]), r"\.item\(\)"),
        (lambda x: copy.deepcopy(x * 2), "detach"),
    ],
)
def test_nothing_cuts_the_graph_in_silence(f, message):
    with pytest.raises(TypeError, match=message):
        f(tg.Parameter([1.0, 2.0]))


def test_detach_keeps_the_value_and_drops_the_past():
    w = tg.Parameter(3.0)
    cut = (w * w).detach()
    (cut * w).backward()
    assert (w.grad, cut.inputs, float(cut)) == (9, (), 9)


def test_a_parameter_survives_pickling():
    p = pickle.loads(pickle.dumps(tg.Parameter([1.0, 2.0], name="p")))
    (p * p).sum().backward()
    assert (type(p), p.name, p.grad.tolist()) == (tg.Parameter, "p", [2, 4])


def test_importing_loads_nothing_heavy():
    heavy = "graphviz pygraphviz matplotlib hypothesis numba scipy numpy.random safetensors"
    code = (
        "import sys, tinygrad_rnn as tg; tg.nn, tg.optim;"
        f"print(sorted(set({heavy.split()}) & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
