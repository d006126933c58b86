import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import tinygrad_rnn as tg
from tinygrad_rnn import nn


class Model(nn.Module):
    def __init__(self):
        self.scale = tg.Parameter(2.0)
        self.blocks = [nn.Linear(2, 2), {"drop": nn.Dropout(), "out": nn.Linear(2, 2, bias=False)}]
        self.blocks[1]["out"].weight = self.blocks[0].weight
        self.itself, self.constant, self.result = self, tg.Tensor(1.0), self.scale * 2


def test_parameters_are_found_in_containers_and_listed_once():
    model = Model()
    assert [k for k, _ in model.named_parameters()] == ["scale", "blocks.0.weight", "blocks.0.bias"]
    assert [p.name for p in model.parameters()] == ["scale", "weight", "bias"]


def test_eval_and_zero_grad_reach_every_member():
    model = Model()
    model.blocks[0]([1.0, 2.0]).sum().backward()
    model.zero_grad()
    assert all(p.grad is None for p in model.parameters())
    assert not model.eval().blocks[1]["drop"].training
    assert model.train().blocks[1]["drop"].training


def test_a_module_without_forward_says_so():
    with pytest.raises(NotImplementedError, match="Model needs a forward"):
        Model()(1)


def test_a_state_dict_is_a_copy_both_ways_and_takes_the_modules_dtype():
    source, target = nn.Linear(2, 3), nn.Linear(2, 3, dtype=np.float32)
    state = source.state_dict()
    target.load_state_dict(state)
    state["weight"][:] = 0
    assert target.weight.dtype == np.float32
    assert source.weight.data.all()
    assert_array_equal(target.weight.data, source.weight.data.astype(np.float32))


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ({"b": [0, 0]}, "bias is missing; 'b' is unexpected"),
        ({"bias": 0.0}, r"bias has shape \(\) instead of \(2,\)"),
        ({"bias": ["a", "b"]}, "could not convert"),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(rest, message):
    layer = nn.Linear(2, 2)
    before = layer.state_dict()
    with pytest.raises(ValueError, match=message):
        layer.load_state_dict({"weight": np.ones((2, 2)), **rest})
    assert_equal(layer.state_dict(), before)


def test_it_prints_as_a_tree_with_weight_counts():
    model = nn.Sequential(nn.RNN(30, 40, batch_first=True), nn.Dropout(0.1), nn.Linear(1, 1, False))
    assert repr(model).splitlines() == [
        "Sequential(), 2,841 weights",
        "  0: RNN(30, 40, batch_first=True), 2,840 weights",
        "    cells.0: RNNCell(30, 40), 2,840 weights",
        "      W: (40, 40)",
        "      U: (40, 30)",
        "      b: (40,)",
        "  1: Dropout(0.1)",
        "  2: Linear(1, 1), 1 weight",
        "    weight: (1, 1)",
    ]
