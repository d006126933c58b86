import gc
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn.engine.reverse import backpropagate


def test_gradients_of_several_uses_add_up():
    a = tg.Parameter(1.0)
    b = a + a
    (b + b).backward()
    assert a.grad == 4


def test_leaves_accumulate_and_results_hold_the_latest_pass():
    x = tg.Parameter(1.0)
    inner = x + 1
    y = 2 * inner
    y.backward()
    y.backward()
    assert (x.grad, inner.grad, y.grad) == (4, 2, 1)


def test_a_deep_graph_is_differentiated_and_freed_without_the_collector():
    x = tg.Parameter(1.0)
    y = first = x + x
    for _ in range(99_999):
        y = y + x
    y.backward()
    assert x.grad == 100_001
    alive = weakref.ref(first)
    gc.disable()
    try:
        del y, first
        assert alive() is None
    finally:
        gc.enable()


def test_each_leaf_owns_its_gradient():
    a, b = tg.Parameter([1.0, 2.0]), tg.Parameter([3.0, 4.0])
    total = a + b
    seed = np.ones(2)
    total.backward(seed)
    a.grad *= 5
    seed[0] = 7
    assert_array_equal([a.grad, b.grad, total.grad], [[5, 5], [1, 1], [1, 1]])
    with pytest.raises(ValueError, match="read-only"):
        total.grad[0] = 3


def test_a_repeated_index_counts_every_time():
    x = tg.Parameter([1.0, 2.0, 3.0])
    x[[0, 0, 2]].sum().backward()
    assert_array_equal(x.grad, [2, 0, 1])


def test_indexing_in_a_loop_hands_back_pieces_not_whole_arrays():
    x = tg.Parameter(np.ones((50, 3)))
    sizes = []

    def report(node, position, gradient):
        if node.inputs[position] is x:
            sizes.append(gradient.gradient.size)

    gradients = backpropagate(sum(row.sum() for row in x), np.array(1.0), report=report)
    assert sizes == [3] * 50
    assert_array_equal(gradients[x], np.ones((50, 3)))
    assert x.grad is None


def test_a_changed_parameter_is_refused_before_any_gradient_is_written():
    w, v = tg.Parameter(2.0, name="w"), tg.Parameter(1.0)
    y = w * w + v
    w.data -= 1
    with pytest.raises(RuntimeError, match=r"w \(\) has changed.*detach\(\)"):
        y.backward()
    assert (w.grad, v.grad, y.grad) == (None, None, None)
    w.data += 1  # the same value again
    y.backward()
    assert w.grad == 4


@pytest.mark.parametrize(
    ("rule", "shown"),
    [
        (lambda g, y, x: g[:2], r"shape \(2,\)"),
        (lambda g, y, x: g.sum(), r"shape \(\)"),
        (lambda g, y, x: np.outer(g, x), r"shape \(3, 3\)"),
        (lambda g, y, x: None, "None"),
    ],
)
def test_a_gradient_of_the_wrong_shape_names_its_op(rule, shown):
    @tg.primitive(rule)
    def double(x):
        return 2 * x

    with pytest.raises(ValueError, match=rf"rule of double returned {shown} .* w \(3,\)"):
        double(tg.Parameter(np.ones(3), name="w")).sum().backward()


def test_a_rule_cannot_write_to_a_gradient_that_others_share():
    @tg.primitive(lambda g, y, x: np.multiply(g, 2, out=g))
    def double(x):
        return 2 * x

    x = tg.Parameter([1.0, 2.0])
    with pytest.raises(ValueError, match="read-only"):
        ((double(x) + x) * 3).sum().backward()


def test_backward_needs_a_number_and_something_to_learn():
    with pytest.raises(ValueError, match=r"\(2,\) is not a single number.*\.sum\(\)"):
        (tg.Parameter([1.0, 2.0]) * 2).backward()
    with pytest.raises(ValueError, match=r"cannot have shape \(3,\)"):
        (tg.Parameter([1.0, 2.0]) * 2).backward(np.ones(3))
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        (tg.Tensor(1.0) * 2).backward()


def test_ops_record_without_gradients_but_not_under_no_grad():
    x = tg.Parameter(1.0)
    assert tg.tanh(tg.Tensor(1.0)).op is tg.tanh
    with tg.no_grad():
        y = tg.tanh(x)
    assert (y.op, y.inputs, y.requires_grad) == (None, (), False)
    assert_allclose(y.data, np.tanh(1))


def test_a_rule_that_fails_leaves_the_modes_as_they_were():
    @tg.primitive(lambda g, y, x: 1 / 0)
    def broken(x):
        return x + 1

    with pytest.raises(ZeroDivisionError) as caught:
        tg.grad(tg.step(3)(broken))(tg.Tensor(1.0))
    assert caught.traceback
    assert tg.Tensor(0).step is None


def test_modes_belong_to_one_thread_and_survive_an_exception():
    x = tg.Parameter(1.0)
    made = []
    with pytest.raises(KeyError), tg.no_grad(), tg.step(7):
        thread = threading.Thread(target=lambda: made.append(x * 2))
        thread.start()
        thread.join()
        assert (x * 2).step == 7
        raise KeyError
    made.append(x * 2)
    assert [(y.requires_grad, y.step) for y in made] == [(True, None)] * 2
