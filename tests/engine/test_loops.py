"""Called plainly, `scan` is a Python loop that numbers its steps."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn.engine.graph import history


def running_total(total, x):
    total = total + x
    return total, total


def test_each_output_stands_at_the_place_of_its_input():
    total, totals = tg.scan(running_total, 0, np.array([1, 2, 4]), reverse=True)
    assert total == 7
    assert_array_equal(totals, [7, 6, 4])


def test_states_inputs_and_outputs_are_trees():
    def step(state, x):
        return {"n": state["n"] + x[0]}, [x[1]["y"], None]

    state, ys = tg.scan(step, {"n": 0}, (np.ones(2), {"y": np.eye(2), "absent": None}))
    assert state == {"n": 2}
    assert_array_equal(ys[0], np.eye(2))
    assert ys[1] is None


@pytest.mark.parametrize(("reverse", "steps"), [(False, [1, 2, 3]), (True, [3, 2, 1])])
def test_the_graph_is_unrolled_with_a_number_for_each_step(reverse, steps):
    total, _ = tg.scan(running_total, tg.Parameter(0.0), np.ones(3), reverse=reverse)
    assert [node.step for node in history(total) if node.op] == steps


def test_steps_count_on_from_the_state_unless_a_step_encloses_them():
    total, _ = tg.scan(running_total, tg.Parameter(0.0), np.ones(3))
    assert tg.scan(running_total, total, np.ones(2))[0].step == 5
    with tg.step(9):
        assert tg.scan(running_total, total, np.ones(2))[0].step == 9


@pytest.mark.parametrize("xs", [None, 3.0, np.ones((0, 2)), (np.ones(2), np.ones(3)), ()])
def test_inputs_need_one_length(xs):
    with pytest.raises(ValueError, match="one length of at least 1"):
        tg.scan(running_total, 0.0, xs)


def test_the_function_must_return_a_state_and_an_output():
    with pytest.raises(TypeError, match=r"return \(state, None\)"):
        tg.scan(lambda state, x: state + x, np.zeros(2), np.ones((3, 2)))
    with pytest.raises(ValueError, match="same parts"):
        tg.scan(lambda state, x: (state, x if x else None), 0, np.arange(2))
