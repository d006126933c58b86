"""Every form of cell and of rule goes through every feature, and gives the same numbers."""

import json
import runpy
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_rnn as tg
from tinygrad_rnn.cli import main
from tinygrad_rnn.engine.trees import leaves
from tinygrad_rnn.testing import gradcheck

pytestmark = pytest.mark.slow

FILE = Path(__file__).with_name("forms.py")
FORMS = runpy.run_path(FILE)["FORMS"]
XS = np.random.default_rng(0).normal(size=(3, 2))
TRAINING = "--hidden 4 --updates 3 --starts 1 --workers 1 --json"


def by_hand(U, W):
    """The loss, and the gradients of U, W and each h, by backpropagation through time."""
    hs, slopes = [np.zeros(4)], []
    for x in XS:
        a = U @ x + W @ hs[-1]
        hs.append(hs[-1] / 2 + a / np.sqrt(1 + a * a))
        slopes.append((1 + a * a) ** -1.5)
    d_U, d_W, d_hs = 0, 0, [2 * hs[-1]]
    for t in reversed(range(len(XS))):
        d_a = d_hs[0] * slopes[t]
        d_U, d_W = d_U + np.outer(d_a, XS[t]), d_W + np.outer(d_a, hs[t])
        d_hs.insert(0, d_hs[0] / 2 + W.T @ d_a)
    return hs[-1] @ hs[-1], [d_U, d_W], np.array(d_hs[1:])


class Run:
    def __init__(self, name, capsys):
        self.name, self.capsys = name, capsys
        self.cell = FORMS[name](2, 4, rng=1)
        self.loss, self.grads, self.state_grads = by_hand(self.cell.U.data, self.cell.W.data)

    def loss_of(self, xs, step=None):
        state = None
        for x in xs:
            state = (step or self.cell)(x, state)
        return (leaves(state)[0] ** 2).sum()

    def training_step(self, xs):
        self.cell.zero_grad()
        self.loss_of(xs).backward()
        return [p.grad for p in self.cell.parameters()]

    def assert_grads(self, found):
        for actual, expected in zip(found, self.grads, strict=True):
            assert_allclose(actual, expected, atol=1e-12)

    def command(self, line, name=None):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), f"{FILE}:{name or self.name}"])
        out, err = self.capsys.readouterr()
        assert stop.value.code == 0, out + err
        return out


def backward(run):
    run.assert_grads(run.training_step(XS))


def check(run):
    assert len(gradcheck(run.loss_of, XS).checked) == 3


def draw(run):
    loss = run.loss_of(XS)
    loss.backward()
    assert run.cell.softsign.name in tg.draw(loss, detail="ops").source
    assert "<svg" in tg.draw(loss, detail="gates").svg
    assert "h₃" in tg.draw(loss, detail="steps").source


def explain(run):
    text = tg.explain(run.loss_of(XS))
    assert f"{run.loss:.6f}" in text and f"{run.grads[1][0, 0]:.6f}" in text


def timeline(run):
    found = tg.timeline(run.loss_of(XS))
    assert_allclose(found["h"].grads.reshape(3, 4), run.state_grads)
    assert_allclose(found.contributions(run.cell.W).sum(axis=0), run.grads[1])


def diagnose(run):
    assert tg.diagnose(run.loss_of(XS)) == []
    run.cell.W.data = 0
    findings = tg.diagnose(run.loss_of(np.tile(XS, (4, 1))))
    assert [(f.kind, round(f.rate, 6)) for f in findings] == [("vanishing", 0.5)]


def explore(run):
    assert run.cell.softsign.name in tg.explore(run.loss_of(XS)).html


def jit(run, backend):
    step = tg.jit(run.training_step, backend=backend)
    step(XS + 1)
    run.assert_grads(step(XS))
    run.cell.zero_grad()
    run.loss_of(XS, step=tg.jit(run.cell, backend=backend)).backward()
    run.assert_grads([p.grad for p in run.cell.parameters()])


def jit_numpy(run):
    jit(run, "numpy")


def jit_numba(run):
    jit(run, "numba")


def source(run):
    program = {}
    exec(tg.source(run.training_step, XS + 1), program)
    run.assert_grads(program["training_step"](XS))


def check_command(run):
    assert run.name in run.command("check --order 1 --examples 3")


def same_as_the_simplest_form(line, pick):
    """A feature: the command's result is that of the simplest form."""
    simplest = {}

    def command(run):
        if not simplest:
            simplest["result"] = pick(run.command(line, "OneTensor_in_ops"))
        assert_allclose(pick(run.command(line)), simplest["result"], rtol=1e-4)

    command.__name__ = f"{line.split()[0]}_command"
    return command


def last(field):
    return lambda out: json.loads(out)["results"][-1][field]


def printed_loss(out):
    return float(out.split("E = ")[1].split()[0].rstrip(",.;"))


def features():
    library = [backward, check, draw, explain, timeline, diagnose, explore]
    commands = {
        "draw --hidden 4 -o a.dot --cell": printed_loss,
        "decay --hidden 4 --steps 5 --starts 1 --json --cell rnn --cell": last("signal"),
        f"memory --gaps 2 {TRAINING} --cell rnn --cell": last("accuracies"),
        f"delay --steps 2 --delays 1 {TRAINING} --cell": last("accuracies"),
        f"forecast --window 2 {TRAINING} --cell": lambda out: json.loads(out)["predictions"],
    }
    compared = [same_as_the_simplest_form(*command) for command in commands.items()]
    return [*library, jit_numpy, jit_numba, source, check_command, *compared]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("feature", features(), ids=lambda feature: feature.__name__)
def test_every_form_goes_through_every_feature(feature, form, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for lesson in ("memory", "delay"):  # Scoring on hundreds of sequences would only take longer.
        monkeypatch.setattr(import_module(f"tinygrad_rnn.lessons.{lesson}"), "TESTS", 40)
    feature(Run(form, capsys))
