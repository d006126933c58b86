"""What a jitted function keeps, and when it stops recording."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim
from tinygrad_rnn.compiler import budget, cache


def test_tapes_are_limited_by_their_bytes_and_constant_recording_is_reported(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 50_000)
    f = tg.jit(lambda x: x * np.full(1000, float(step)), backend="numpy")  # 8 kB for each tape.
    with pytest.warns(UserWarning, match="step keeps changing"):
        for step in range(10):
            assert f(np.ones(1000))[0] == step
    assert len(f.recordings) == 5


def test_many_small_tapes_are_all_kept(recwarn):
    f = tg.jit(lambda xs: tg.scan(lambda s, x: (s + x, None), np.zeros(()), xs)[0], backend="numpy")
    for steps in range(2, 80):
        assert f(np.ones(steps)) == steps
    assert len(f.recordings) == 78
    assert not recwarn  # A new length is cheap, so there is nothing to warn of.


def by_hand_trainer():
    cell = nn.GRUCell(2, 3, rng=0)
    optimizer = optim.SGD(cell.parameters(), 0.1)

    def update(xs, target):
        optimizer.zero_grad()
        h = None
        for x in xs:
            h = cell(x, h)
        h.sum().backward()
        optimizer.step()
        return tg.cross_entropy(h, target)

    return update, cell


@pytest.mark.filterwarnings("ignore:tg.jit has had no tape")
def test_it_calls_plainly_while_recordings_have_not_paid_for_themselves(jit, monkeypatch):
    monkeypatch.setattr(budget, "_FIRST_BALANCE", 0)
    (slow, _), (fast, cell) = by_hand_trainer(), by_hand_trainer()
    fast, rng = jit(fast), np.random.default_rng(0)
    for steps in range(1, 12):
        arguments = rng.normal(size=(steps, 2)), np.array(1)
        loss = fast(*arguments)
        assert type(loss) is np.ndarray
        assert_allclose(loss, slow(*arguments).data)
    assert len(fast.recordings) == 3

    before = cell.state_dict()
    with pytest.raises(ValueError, match="class 7 is outside"):
        fast(np.ones((12, 2)), np.array(7))
    for name, value in cell.state_dict().items():
        assert np.array_equal(value, before[name])

    for _ in range(300):  # A length that keeps coming gets its tape in the end.
        fast(np.ones((4, 2)), np.array(1))
    assert len(fast.recordings) == 4


@pytest.mark.filterwarnings("ignore:tg.jit has had no tape")
def test_a_plain_call_is_like_its_own_replay_and_not_like_the_last_one(jit, monkeypatch):
    w = tg.Parameter(1.0)

    def f(xs, index, train):
        loss = (w * xs).sum()
        if train:
            loss.backward()
            w.data -= w.grad
        return loss, xs[index], 1.5

    fast, first = jit(f), np.array(0)
    fast(np.ones(1), first, False)
    monkeypatch.setattr(budget.Budget, "is_spent", lambda self: True)
    assert list(map(type, fast(np.ones(2), first, False)))[::2] == [tg.Tensor, float]
    assert list(map(type, fast(np.ones(2), first, True)))[::2] == [np.ndarray, float]
    with pytest.raises(IndexError):
        fast(np.ones(3), np.array(9), True)
    assert (w.item(), w.grad, len(fast.recordings)) == (-1, 2, 1)
