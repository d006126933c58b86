from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.lessons.decay import decay, relative_norms
from tinygrad_rnn.lessons.delay import delay
from tinygrad_rnn.lessons.memory import CURE, memory
from tinygrad_rnn.lessons.networks import Classifier
from tinygrad_rnn.lessons.spread import wilson_interval
from tinygrad_rnn.lessons.starts import generators, run_starts
from tinygrad_rnn.lessons.tasks import DelayedBit, FirstSymbol
from tinygrad_rnn.lessons.training import Recipe, Trainer, trainers


def test_the_tasks_ask_what_they_say():
    inputs, answers = FirstSymbol(7).draw(200, np.random.default_rng(0))
    assert inputs.shape == (200, 7, 5) and set(answers) == {0, 1}
    assert_array_equal(inputs[:, 0].argmax(-1), answers)
    assert set(inputs[:, 1:].argmax(-1).flat) == {2, 3, 4}
    inputs, answers = DelayedBit(7, 2).draw(200, np.random.default_rng(0))
    assert_array_equal(inputs[:, 4], np.stack([answers, 1 - answers], -1))


def test_wilson_intervals():
    assert_allclose(wilson_interval(81, 263), (0.2553, 0.3662), atol=5e-5)
    assert wilson_interval(0, 20) == (0, pytest.approx(0.1611, abs=5e-5))
    assert wilson_interval(3, 3) == (pytest.approx(0.4385, abs=5e-5), 1)


def test_decay_ranks_the_cells_as_published():
    signal = {result.variant: result.signal for result in decay(starts=10, sequences=5)}
    assert 0.2 < signal["lstm-3"] < 1.1
    assert 2e-4 < signal["lstm-1"] < 8e-3
    assert signal["gru"] < 1e-6 < signal["rnn"] < 0.1


def test_decay_is_the_mean_of_each_sequences_timeline():
    (result,) = decay(["lstm"], steps=6, hidden=3, starts=1, sequences=4, seed=5)
    (rng,) = generators(5, 1)
    network = Classifier(nn.LSTMCell, 5, 3, rng)
    examples = zip(*FirstSymbol(6).draw(4, rng), strict=True)
    timelines = [tg.timeline(*network.loss(*example)) for example in examples]
    for name in "hc":
        assert_allclose(result.curves[name][0], np.mean([t[name].decay for t in timelines], 0))
    assert result.published is None  # which is for other sizes


def test_a_vanished_gradient_is_still_measured():
    states = [tg.Parameter(np.zeros(2)) for _ in range(3)]
    states[0].grad, states[1].grad = [3e-200, -4e-200], [0, 10]
    assert_allclose(relative_norms(states, 1)[:, 0], [5e-201, 1, 0])


def test_a_shared_trainer_trains_each_start_as_a_new_one_would():
    recipe = Recipe(5, 0.01, "adam", 3)
    batches = list(zip(*FirstSymbol(3).draw(5, np.random.default_rng(0)), strict=True))

    def network(seed):
        return Classifier(nn.GRUCell, 5, 3, np.random.default_rng(seed))

    shared = [trainer.fit(batches) for trainer in trainers(map(network, range(2)), recipe)]
    assert_array_equal(shared[1], Trainer(network(1), recipe).fit(batches))


def draws(setting, rngs):
    return [(setting, rng.random()) for rng in rngs]


def test_starts_do_not_depend_on_their_number_or_on_where_they_run():
    heard = []
    few = run_starts(draws, "ab", 3, 7)
    with ThreadPoolExecutor(3) as pool:
        many = run_starts(draws, "ab", 25, 7, pool, lambda *progress: heard.append(progress))
    assert [starts[:3] for starts in many] == few
    assert len(set(many[0])) == 25 and (heard[0], heard[-1]) == ((0, 50), (50, 50))


def test_chrono_with_adam_learns_a_gap_that_the_plain_recipe_does_not():
    (plain,) = memory(["gru"], [30], recipe=Recipe(400, 0.1), starts=2)
    (cured,) = memory(["gru"], [30], recipe=replace(CURE, updates=400), init="chrono", starts=2)
    assert (plain.learned, cured.learned) == (0, 2)
    assert plain.published is None  # which is for 3,000 updates


def test_a_short_delay_is_learned_and_a_long_one_is_not():
    short, long = delay(delays=[1, 12], recipe=Recipe(500, 0.05), steps=20, starts=1)
    assert short.accuracy > 0.95 and long.accuracy < 0.65


def test_a_cell_that_takes_no_rng(tmp_path):
    (tmp_path / "plain.py").write_text(
        "from tinygrad_rnn import nn\n"
        "class Half(nn.Cell):\n"
        "    def __init__(self, n, m):\n"
        "        super().__init__(n, m, rng=0)\n"
        "        self.W, self.b = self.new_gate()\n"
        "    def forward(self, x, h):\n"
        "        return 0.5 * h + self.b\n"
    )
    (result,) = decay([f"{tmp_path / 'plain.py'}:Half"], steps=4, starts=1, sequences=1)
    assert_allclose(result.signal, 0.5**3)
