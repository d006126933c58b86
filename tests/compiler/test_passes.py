"""The passes leave the work that a person would, for cells that they know nothing of."""

from collections import Counter

import numpy as np
import pytest

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.compiler.expansion import expand
from tinygrad_rnn.compiler.products import merge_products
from tinygrad_rnn.compiler.recording import record

STEPS = 10


def improved(f, *arrays):
    tape = record(f, arrays)
    expand(tape)
    merge_products(tape)
    return tape


def training_tape(kind, batch=(4,)):
    layer = kind(3, 16, rng=0)
    return improved(lambda xs: layer(xs)[0][-1].sum().backward(), np.ones((STEPS, *batch, 3)))


def ops(tape):
    return Counter(entry.op.name for entry in tape.entries if entry.op)


def test_dead_and_repeated_work_is_dropped():
    tape = improved(lambda x: [tg.exp(x), tg.tanh(x) + tg.tanh(x)][1], np.ones(2))
    assert ops(tape) == {"tanh": 1, "add": 1}


@pytest.mark.parametrize("batch", [(), (1,), (4,)])
def test_an_lstm_needs_one_product_a_step_each_way_and_one_for_its_weights(batch):
    products = [e for e in training_tape(nn.LSTM, batch).entries if e.op is tg.matmul]
    columns = Counter(product.shape[1] for product in products)
    assert columns == {4 * 16: STEPS, 16: STEPS - 1, 16 + 3: 1}  # nothing goes back to x


@pytest.mark.parametrize("product", [lambda W, h: h @ W.T, lambda W, h: h @ W, tg.matmul])
def test_a_weights_gradient_is_one_product_however_it_is_spelled(product):
    W = tg.Parameter(np.eye(3))

    def f(h):
        for _ in range(STEPS):
            h = tg.tanh(product(W, h))
        h.sum().backward()

    assert ops(improved(f, np.ones((3, 3))))["matmul"] == STEPS + (STEPS - 1) + 1


def test_products_that_need_no_state_are_hoisted():
    products = [e for e in training_tape(nn.RNN).entries if e.op is tg.matmul and not e.backward]
    assert Counter(product.shape for product in products) == {(4, 16): STEPS, (4 * STEPS, 16): 1}


def test_a_tape_does_not_depend_on_where_in_memory_its_constants_are():
    # A temporary array gets the address of an earlier one in some runs and not in others.
    def constants(a, b):
        tape = record(lambda x: x * a + b, [np.ones(1000)])
        return sum(entry.constant for entry in tape.entries)

    a = np.arange(1000.0)
    assert constants(a, a) == constants(a, a.copy()) == 1
    assert constants(a, a + 1) == 2
