"""A gradient that is 0 but for rounding is shown as none. A tiny real one is shown as it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_rnn as tg
from tinygrad_rnn import nn


class Stabilised(nn.Cell):
    """xLSTM's scalar cell. Its m rescales c and n alike, and so h does not depend on m."""

    state_names = ("h", "c", "n", "m")

    def __init__(self, input_size, hidden_size, **options):
        super().__init__(input_size, hidden_size, **options)
        self.W_i, self.b_i = self.new_gate()
        self.W_f, self.b_f = self.new_gate(bias=3.0)
        self.W_z, self.b_z = self.new_gate()

    def forward(self, x, state):
        h, c, n, m = state
        hx = tg.concat([h, x])
        log_i = self.W_i @ hx + self.b_i
        log_f = tg.log(tg.sigmoid(self.W_f @ hx + self.b_f)) + m
        m = tg.maximum(log_f, log_i).named("m")
        i, f = tg.exp(log_i - m), tg.exp(log_f - m)
        c = (f * c + i * tg.tanh(self.W_z @ hx + self.b_z)).named("c")
        n = (f * n + i).named("n")
        return (c / n).named("h"), c, n, m


def stabilised_run(steps, units=4, dtype=np.float64, seed=0):
    cell = Stabilised(2, units, rng=seed, dtype=dtype)
    states = [None]
    for x in np.random.default_rng(seed).normal(size=(steps, 2)):
        states.append(cell(x, states[-1]))
    loss = tg.tanh(states[-1][0]).sum()
    loss.backward()
    return loss, states[1:]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("units", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_a_stabiliser_gets_no_gradient_and_the_other_states_keep_theirs(seed, units, dtype):
    loss, states = stabilised_run(20, units, dtype, seed)
    assert any(m.grad.any() for *_, m in states)  # As computed, it is not 0.
    timeline = tg.timeline(loss)
    assert not timeline["m"].grads.any()
    assert timeline["m"].verdict() == "gets no gradient"
    for place, name in enumerate("hcn"):
        assert_allclose(timeline[name].grads, [state[place].grad for state in states], rtol=0)
    assert "m" not in [finding.name for finding in tg.diagnose(loss)]


def test_a_training_log_says_so_and_draws_no_map_of_it():
    log = tg.TrainingLog()
    log.add(1, stabilised_run(3)[0])
    _, curves, *maps, _ = log.plot().axes
    assert "m gets no gradient" in [text.get_text() for text in curves.get_legend().texts]
    assert [axes.get_title("left").split()[3] for axes in maps] == ["h", "c", "n"]


def test_every_view_shows_it_as_none():
    loss, _ = stabilised_run(3)
    assert "gets no gradient" in tg.draw(loss, detail="steps").source
    for detail in ("gates", "ops"):
        assert "e-1" not in tg.draw(loss, detail=detail).source
    results = tg.explain(loss, steps=[2, 3]).split("Result")[1]
    assert "∂E/∂c₂‖" in results
    assert "∂E/∂m" not in results
    page = tg.explore(loss).html
    assert '"state":"c"' in page
    assert '"state":"m"' not in page
    legend = tg.timeline(loss).plot().axes[0].get_legend()
    assert "m gets no gradient" in [text.get_text() for text in legend.get_texts()]


def test_paths_may_cancel_inside_one_rule():
    shift, total = tg.Parameter(0.3), 0
    for t, scores in enumerate(np.random.default_rng(0).normal(size=(10, 7))):
        with tg.step(t):
            shift = tg.tanh(shift).named("shift")
            total = total + tg.softmax(scores + shift) @ np.arange(7.0)
    total.backward()
    assert not tg.timeline(total)["shift"].grads.any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_gradient_that_decays_by_cancelling_is_real(dtype):
    h = tg.Parameter(1.0, dtype=dtype)
    for t in range(18):
        with tg.step(t):
            h = (h - 0.9 * h).named("h")
    assert_allclose(tg.timeline(h)["h"].decay, 0.1 ** np.arange(18)[::-1], rtol=1e-4)
    assert [finding.kind for finding in tg.diagnose(h)] == ["vanishing"]


def test_a_gradient_is_shown_until_it_underflows():
    h, states = tg.Parameter(1.0, dtype=np.float32), []
    for t in range(95):
        with tg.step(t):
            h = (0.3 * h).named("h")
        states.append(h)
    h.backward()
    assert tg.timeline(h)["h"].grads.tolist() == [state.grad.item() for state in states]


def test_a_rule_that_clips_its_gradient_is_not_rounding():
    @tg.primitive(lambda g, y, x: np.clip(g, -1, 1))
    def clip_gradient(x):
        return x

    h = tg.Parameter(1.0)
    for t in range(3):
        with tg.step(t):
            h = (3 * clip_gradient(h)).named("h")
    assert tg.timeline(h)["h"].grads.tolist() == [1, 1, 1]
