"""The cells of examples/modern_cells.py follow their equations, and the commands take them."""

import json
import runpy
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.cli import main
from tinygrad_rnn.lessons import delay
from tinygrad_rnn.lessons.decay import decay
from tinygrad_rnn.lessons.memory import memory
from tinygrad_rnn.lessons.networks import Classifier
from tinygrad_rnn.lessons.plots import plot_decay
from tinygrad_rnn.lessons.starts import generators
from tinygrad_rnn.lessons.tasks import FirstSymbol

FILE = Path(__file__).resolve().parents[1] / "examples" / "modern_cells.py"
CELLS = runpy.run_path(str(FILE))
VARIANTS = {name: f"{FILE}:{name}" for name in ("SLSTM", "MinGRU", "SelectiveSSM")}


def slstm_without_stabiliser(cell, xs):
    h = c = n = np.zeros(cell.hidden_size)
    for x in xs:
        hx = tg.concat([h, x])
        f, i = tg.sigmoid(cell.W_f @ hx + cell.b_f), tg.exp(cell.W_i @ hx + cell.b_i)
        c = f * c + i * tg.tanh(cell.W_z @ hx + cell.b_z)
        n = f * n + i
        h = tg.sigmoid(cell.W_o @ hx + cell.b_o) * c / n
    return h


def min_gru_as_a_sum(cell, xs):
    """Each candidate, times its own gate, times what all later steps keep."""
    total, kept = 0, 1
    for x in xs[::-1]:
        z = tg.sigmoid(cell.W_z @ x + cell.b_z)
        total = total + kept * z * (cell.W_n @ x + cell.b_n)
        kept = kept * (1 - z)
    return total


def ssm_as_a_sum(cell, xs):
    """Each input, faded by exp(A × the time that has passed since)."""
    last = cell.W_u @ xs[-1]
    y, time = cell.D * last, np.zeros(cell.hidden_size)
    for x in xs[::-1]:
        u = cell.W_u @ x
        delta = tg.log(1 + tg.exp(cell.W_delta @ u + cell.b_delta))
        faded = tg.exp(-tg.exp(cell.log_rates) * time[:, None])
        y = y + delta * u * (faded @ ((cell.W_B @ u) * (cell.W_C @ last)))
        time = time + delta
    return y


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("SLSTM", slstm_without_stabiliser),
        ("MinGRU", min_gru_as_a_sum),
        ("SelectiveSSM", ssm_as_a_sum),
    ],
)
def test_values_and_gradients_equal_those_of_another_form(name, reference):
    rng, cell = np.random.default_rng(0), CELLS[name](2, 3)
    for parameter in cell.parameters():
        parameter.data = rng.normal(size=parameter.shape)
    batch, upstream = rng.normal(size=(6, 2, 2)), rng.normal(size=3)
    results = []
    for output in (nn.Recurrent(cell)(batch)[0][-1, 1], reference(cell, batch[:, 1])):
        cell.zero_grad()
        output.backward(upstream)
        results.append([output.data, *[parameter.grad for parameter in cell.parameters()]])
    for found, expected in zip(*results, strict=True):
        assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shift", [-800, 800])
def test_the_stabiliser_copes_with_input_gates_that_no_float_holds(dtype, shift):
    """Scaling every input gate alike leaves the weighted mean c / n as it is."""
    layer = nn.Recurrent(CELLS["SLSTM"], 2, 3, rng=0, dtype=dtype)
    xs = np.random.default_rng(0).normal(size=(10, 2))
    expected = layer(xs)[0].data
    layer.cells[0].b_i.data += shift
    outputs, _ = layer(xs)
    outputs.sum().backward()
    assert outputs.dtype == dtype
    assert_allclose(outputs.data, expected, atol=1000 * np.finfo(dtype).eps)
    assert all(np.isfinite(parameter.grad).all() for parameter in layer.parameters())


@pytest.mark.parametrize("name", VARIANTS)
def test_decay_is_the_mean_of_each_sequences_timeline(name):
    (result,) = decay([VARIANTS[name]], steps=6, hidden=3, starts=1, sequences=4)
    (rng,) = generators(0, 1)
    network = Classifier(CELLS[name], 5, 3, rng)
    examples = zip(*FirstSymbol(6).draw(4, rng), strict=True)
    timelines = [tg.timeline(*network.loss(*example)) for example in examples]
    for state in timelines[0].states:
        expected = np.mean([timeline[state.name].decay for timeline in timelines], 0)
        assert_allclose(result.curves[state.name][0], expected)
    assert result.state == "h"
    assert result.signal == result.curves["h"][0, 0] > 0


def test_an_output_that_no_step_reads_is_not_the_signal_of_delay():
    assert delay.signal(VARIANTS["SelectiveSSM"], steps=3, hidden=2).min() > 0.1


def test_the_plot_of_decay_has_a_panel_for_each_state_that_carries_a_gradient():
    variants = ["rnn", "lstm-1", "lstm-2", "lstm-3", "gru", *VARIANTS.values()]
    figure = plot_decay(decay(variants, steps=3, hidden=2, starts=1, sequences=1))
    assert [axes.get_title() for axes in figure.axes] == ["‖∂E/∂h‖", "‖∂E/∂c‖", "‖∂E/∂n‖"]
    looks = {(line.get_color(), line.get_linestyle()) for line in figure.axes[0].lines}
    assert len(looks) == len(figure.legends[0].texts) == len(variants)


def test_chrono_is_refused_before_any_cell_trains():
    done = []
    with pytest.raises(ValueError, match="SelectiveSSM has neither"):
        variants = ["gru", VARIANTS["SelectiveSSM"]]
        memory(variants, [2], init="chrono", starts=1, progress=lambda *count: done.append(count))
    assert done == []


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, name):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), VARIANTS[name]])
        out, err = capsys.readouterr()
        assert stop.value.code == 0, out + err
        return out

    return run


def test_a_tensor_made_of_weights_alone_is_drawn_with_its_formula(run):
    run("draw --steps 1 --hidden 2 -o cell.svg --cell", "SelectiveSSM")
    assert "exp(log_rates)" in "".join(ElementTree.parse("cell.svg").getroot().itertext())


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_the_commands_take_it(run, name):
    assert run("check", name).split()[-2:] == ["ok", "ok"]
    assert "No wrong gradient" in run("draw -o cell.png --cell", name)
    assert name in run("decay --steps 5 -o decay.png --cell gru --cell", name)
    options = "--gap 5 --optimizer adam --updates 500 --starts 1 --workers 1 --json"
    results = json.loads(run(f"memory {options} --cell gru --cell", name))["results"]
    assert (results[1]["variant"], results[1]["learned"]) == (name, 1)
