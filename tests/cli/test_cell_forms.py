"""Every documented form of cell goes through every command that takes one."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_rnn.cli import main
from tinygrad_rnn.lessons.networks import Forecaster
from tinygrad_rnn.lessons.variants import cell_maker

# In each of these the output is h = h/2 + tanh(U x), so they must all give the same results.
CELLS = """
from collections import namedtuple
import numpy as np
import tinygrad_rnn as tg
from tinygrad_rnn import nn

State = namedtuple("State", "h total")

class Plain(nn.Cell):
    def __init__(self, input_size, hidden_size, rng=None):
        super().__init__(input_size, hidden_size, rng=rng)
        self.U = tg.Parameter(nn.init.glorot(hidden_size, input_size, rng))
    def step(self, x, h):
        return 0.5 * h + tg.tanh(tg.linear(x, self.U))
    def zeros(self, x):
        return np.zeros((*x.shape[:-1], self.hidden_size))
    def forward(self, x, h):
        return self.step(x, h)

class Pair(Plain):
    state_names = ("h", "total")
    def forward(self, x, state):
        return self.step(x, state[0]), state[1] + state[0]

class SelfStarted(Plain):
    def forward(self, x, h=None):
        return self.step(x, self.zeros(x) if h is None else h)

class Named(Plain):
    def forward(self, x, state=None):
        h, total = state or (self.zeros(x), self.zeros(x))
        h = self.step(x, h)
        return State(h, total + h)

class Listed(Named):
    def forward(self, x, state=None):
        return list(super().forward(x, state))

class WithMatrix(Pair):
    def initial_state(self, batch_shape=()):
        n = self.hidden_size
        return tg.Tensor(np.zeros((*batch_shape, n))), tg.Tensor(np.zeros((*batch_shape, n, n)))
    def forward(self, x, state):
        h = self.step(x, state[0])
        return h, state[1] + h[..., None] * h[..., None, :]

class WithClock(Pair):
    def initial_state(self, batch_shape=()):
        return tg.Tensor(np.zeros((*batch_shape, self.hidden_size))), tg.Tensor(0.0)
    def forward(self, x, state):
        return self.step(x, state[0]), state[1] + 1

class OnlyMatrix(Plain):
    def initial_state(self, batch_shape=()):
        return tg.Tensor(np.zeros((*batch_shape, 2, self.hidden_size // 2)))
    def forward(self, x, h):
        return 0.5 * h + tg.tanh(tg.linear(x, self.U)).reshape(h.shape)

class Unbatched(Plain):
    def forward(self, x, h):
        return 0.5 * h + tg.tanh(self.U @ x)

class WrongOnABatch(Plain):
    def forward(self, x, h):
        return self.step(x, h / 2 + h * h.ndim / 2)

class OnlyBatched(Plain):
    def forward(self, x, h=None):
        batch, features = x.shape
        return self.step(x, np.zeros((batch, self.hidden_size)) if h is None else h)

class Dropping(Plain):
    def __init__(self, input_size, hidden_size, rng=None):
        super().__init__(input_size, hidden_size, rng)
        self.drop = nn.Dropout(0.5, rng=0)
    def forward(self, x, h):
        return self.drop(self.step(x, h))

class Broken(Plain):
    def forward(self, x, h):
        return h + self.V
"""
FORMS = ["Pair", "SelfStarted", "Named", "Listed", "WithMatrix", "OnlyMatrix"]
FORMS += ["Unbatched", "WrongOnABatch", "OnlyBatched", "WithClock"]
TRAINING = "--updates 3 --starts 1 --workers 1 --json"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cells.py").write_text(CELLS)

    def run(line, form, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), "--hidden", "4", "--cell", f"cells.py:{form}"])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else out

    return run


PLAIN_RESULTS = {}


def with_plain(run, line, form):
    """The command's results for this form, and for the plainest one."""
    if line not in PLAIN_RESULTS:
        PLAIN_RESULTS[line] = json.loads(run(line, "Plain"))
    return json.loads(run(line, form)), PLAIN_RESULTS[line]


@pytest.mark.parametrize("form", FORMS)
def test_draw_and_decay(run, form):
    assert "E = " in run("draw -o a.dot", form)
    loss = run("draw -o a.dot", "Plain").split("E = ")[1].split()[0]
    assert f"E = {loss}" in run("draw -o a.html", form)
    out = run("decay --cell rnn --steps 5 --starts 1 --sequences 2 --json", form)
    assert json.loads(out)["results"][1]["signal"] == pytest.approx(0.5**4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("line", "field"),
    [("memory --cell rnn --gaps 2", "accuracies"), ("delay --steps 2 --delays 1", "accuracies")],
)
def test_memory_and_delay(run, form, line, field):
    found, plain = with_plain(run, f"{line} {TRAINING}", form)
    assert found["results"][-1][field] == plain["results"][-1][field]


@pytest.mark.parametrize("form", FORMS)
def test_forecast(run, form):
    found, plain = with_plain(run, f"forecast --window 2 {TRAINING}", form)
    assert_allclose(found["predictions"], plain["predictions"])


@pytest.mark.parametrize("form", FORMS)
def test_a_batch_of_windows_is_read_as_each_alone(run, form):
    windows = np.random.default_rng(1).normal(size=(4, 3))
    found, plain = (
        Forecaster(cell_maker(f"cells.py:{name}"), 4, np.random.default_rng(0))(windows).data
        for name in (form, "Plain")
    )
    assert_allclose(found, plain)


def test_dropout_is_off_for_predictions(run):
    line = f"forecast --window 2 --lr 1e-30 {TRAINING}"  # So small a rate changes no weight.
    found, plain = (json.loads(run(line, name)) for name in ("Dropping", "Plain"))
    assert_allclose(found["predictions"], plain["predictions"])


def test_a_faulty_cell_is_refused_for_its_own_fault(run):
    assert "no attribute 'V'" in run(f"forecast {TRAINING}", "Broken", status=2)
