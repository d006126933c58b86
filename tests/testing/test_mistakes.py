"""Mistakes are planted in right backward passes, and gradcheck must name each one's kind."""

import linecache
import re
from pathlib import Path

import numpy as np
import pytest

import tinygrad_rnn as tg
from tinygrad_rnn.testing import GradientError, check_gradients, gradcheck

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("handwritten.py").read_text("utf-8")

# The cell, the kind, the right text, the wrong text, and words that the message must hold.
PLANTED = [
    ("rnn", "dropped", "dW +=", "dW =", "dW keeps only one step's share: use +="),
    ("rnn", "dropped", "V.T @ dy + dh_next", "V.T @ dy", "from h at one step to h at the step"),
    ("rnn", "dropped", "reversed(range(len(xs)))", "reversed(range(1, len(xs)))", "first step"),
    ("rnn", "dropped", "reversed(range(len(xs)))", "reversed(range(len(xs) - 1))", "last step"),
    ("rnn", "factor", "dh * (1 - hs[t + 1] ** 2)", "dh", "tanh in the equation for h is left out"),
    ("rnn", "factor", "(1 - hs[t + 1] ** 2)", "hs[t + 1] * (1 - hs[t + 1])", "h (1 − h)"),
    ("rnn", "factor", "dh_next = W.T @ delta", "dh_next = W.T @ dh", "only in what goes on to h"),
    ("rnn", "factor", "dy = 2 * (", "dy = (", "factor 2"),
    ("rnn", "step", "np.outer(delta, hs[t])", "np.outer(delta, hs[t + 1])", "one step too late"),
    (
        "rnn",
        "step",
        "(1 - hs[t + 1] ** 2)",
        "(1 - hs[t] ** 2)",
        "one step too early",
    ),
    ("rnn", "step", "reversed(range(len(xs)))", "range(len(xs))", "must run in reverse"),
    ("rnn", "step", "dh_next = W.T", "dh_next += W.T", "use = there, and not +="),
    ("rnn", "transpose", "W.T @ delta", "W @ delta", "W is transposed the wrong way"),
    ("rnn", "transpose", "np.outer(delta, hs[t])", "np.outer(hs[t], delta)", "of W is transposed"),
    ("rnn", "sign", "(V @ hs[t + 1] - targets[t])", "(targets[t] - V @ hs[t + 1])", "sign"),
    ("rnn", "step", "targets[t])\n        dV", "targets[t - 1])\n        dV", "targets[t] is"),
    ("rnn", "step", "dxs[t] = U", "dxs[-1 - t] = U", "in reverse order"),
    ("lstm", "dropped", "dc = dc_later + dh", "dc = dh", "from c at one step to c at the step"),
    ("lstm", "dropped", "dz += p", "dz = p", "to z"),
    ("lstm", "factor", "dc_later = dc * f", "dc_later = dc", "the factor f is left out"),
    ("lstm", "factor", "dc * i * (1 - g * g)", "dc * i * g * (1 - g)", "g (1 − g)"),
    ("lstm", "step", "dc * c_before * f", "dc * c * f", "c is taken from one step too late"),
    ("lstm", "step", "cs[t + 1], cs[t]", "cs[t], cs[t - 1]", "c is taken from one step too early"),
    ("lstm", "step", "dhs[t] + dh_later", "dhs[t - 1] + dh_later", "read one step too early"),
    ("lstm", "dropped", 'grads[f"W_{k}"] +=', 'grads[f"W_{k}"] =', "p['W_g'] keeps only one"),
    ("lstm", "factor", "dh * np.tanh(c) * o", "dh * c * o", "c is used in the place of tanh(c)"),
    ("mgu", "sign", "N[t] - H[t - 1]", "H[t - 1] - N[t]", "from h to f"),
    ("mgu", "sign", "N[t] - H[t - 1]", "N[t] + H[t - 1]", "sign is flipped"),
    ("mgu", "dropped", " + dgated * H[t - 1]", "", "to f is left out"),
    ("mgu", "transpose", "dn @ Wn.T", "dn @ Wn", "Wn is transposed"),
    ("leaky", "dropped", "d_E[ids[k]] += d_pre", "d_E[ids[k]] = d_pre", "index repeats"),
    ("leaky", "factor", "(1 - np.tanh(pre[k]) ** 2)", "(1 - pre[k] ** 2)", "1 − a²"),
]


def failure(cell, right="", wrong="", steps=5, seed=0, as_arrays=False):
    """The error for that cell's backward pass, with one piece of its text replaced."""
    assert not right or SOURCE.count(right) == 1
    text, functions = SOURCE.replace(right, wrong), {}
    linecache.cache["mine.py"] = (len(text), None, text.splitlines(keepends=True), "mine.py")
    exec(compile(text, "mine.py", "exec"), functions)
    rng = np.random.default_rng(seed)
    inputs = functions[f"{cell}_inputs"](lambda *shape: rng.normal(size=shape) * 0.7, steps)
    backward = functions[f"{cell}_backward"]
    try:
        gradcheck(functions[cell], *inputs, gradient=backward(*inputs) if as_arrays else backward)
    except GradientError as error:
        return error
    return None


@pytest.mark.parametrize("cell", ["rnn", "lstm", "mgu", "leaky"])
def test_the_passes_are_right_as_they_stand(cell):
    assert failure(cell) is None


@pytest.mark.parametrize(("cell", "kind", "right", "wrong", "words"), PLANTED)
def test_a_planted_mistake_is_named(cell, kind, right, wrong, words):
    error = failure(cell, right, wrong)
    assert (error.mistake, words in str(error)) == (kind, True), str(error)
    assert len(str(error).splitlines()) <= 15


def test_the_message_lists_every_argument_and_shows_the_line():
    assert str(failure("rnn", "dU +=", "dU =")).splitlines()[:5] == [
        "the gradient is wrong for argument 1 (U)",
        "  wrong:              U",
        "  right:              W, b, V, h0, xs",
        "  mistake:            your gradients are what comes out if dU keeps only one step's "
        "share: use += inside the loop.",
        "  see:                mine.py:19  h = np.tanh(W @ h + U @ x + b)",
    ]


@pytest.mark.parametrize(
    ("cell", "right", "wrong"),
    [
        ("rnn", "dh_next = W.T", "dh_next = 0.3 * dh_next + W.T"),
        ("rnn", "dW += np.outer(delta, hs[t])", "dW = 0.999 * dW + np.outer(delta, hs[t])"),
        ("leaky", "ds - ds * rate", "ds - 1.01 * ds * rate"),
    ],
)
def test_an_unusual_mistake_gets_no_name_but_what_is_known(cell, right, wrong):
    error = failure(cell, right, wrong)
    assert error.mistake is None and "comes out" not in str(error)
    assert re.search(
        r"with one step \(\w+\[:1\]\) all is right, and with 2 it is wrong", str(error)
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_right_backward_pass_in_float32_is_no_alarm(seed):
    written = {}
    exec(SOURCE, written)

    def backward(*inputs):
        return written["rnn_backward"](*(x.astype(np.float32) for x in inputs))

    rng = np.random.default_rng(seed)
    inputs = written["rnn_inputs"](lambda *shape: rng.normal(size=shape), 6)
    assert "W" in gradcheck(written["rnn"], *inputs, gradient=backward).checked


@pytest.mark.parametrize("options", [{"steps": 1}, {"steps": 200}, {"as_arrays": True}])
def test_any_length_and_gradients_given_as_arrays(options):
    assert failure("rnn", "delta, hs[t])", "delta, hs[t + 1])", **options).mistake == "step"


def test_a_truncation_is_found_at_the_length_that_shows_it():
    error = failure("rnn", "reversed(range(len(xs)))", "range(len(xs))[::-1][:5]", steps=7)
    assert (error.mistake, "only the last 5 steps" in str(error)) == ("dropped", True)


def filled_in(w, xs):
    """It cannot run on Tensors, since it writes into an array."""
    hs = np.ones(len(xs) + 1)
    for t, x in enumerate(xs):
        hs[t + 1] = w * hs[t] + x
    return hs[-1]


def on_tensors(w, xs):
    h = 1.0
    for x in xs:
        h = (w * h + x).named("state")
    return h


def forgetful(w, xs):
    return None, np.arange(len(xs)) == len(xs) - 1.0


def test_a_reference_is_used_when_f_does_not_run_on_tensors():
    def error_with(reference):
        with pytest.raises(GradientError) as caught:
            gradcheck(filled_in, 0.5, np.ones(4), gradient=forgetful, reference=reference)
        return caught.value.mistake, str(caught.value)

    kind, message = error_with(None)
    assert kind is None and "reference=" in message and "one step (xs[:1])" in message
    kind, message = error_with(on_tensors)
    assert kind == "dropped" and "from state at one step to state at the step before" in message
    kind, message = error_with(lambda w, xs: 2 * on_tensors(w, xs))
    assert kind is None and "reference does not give the output" in message
    with pytest.raises(ValueError, match="pass that too"):
        gradcheck(on_tensors, 0.5, np.ones(4), reference=on_tensors)


def test_a_function_that_runs_only_on_tensors():
    with pytest.raises(GradientError, match="from state at one step to state"):
        gradcheck(on_tensors, 0.5, np.ones(4), gradient=forgetful)


def test_a_built_in_cell_serves_as_the_forward_pass():
    cell = tg.nn.RNNCell(2, 3, rng=0)

    def run(xs):
        h = None
        for x in xs:
            h = cell(x, h)
        return h.sum()

    def backward(xs):
        return tg.grad(run)(xs) * (np.arange(len(xs)) == len(xs) - 1)[:, None]

    with pytest.raises(GradientError, match="from h at one step to h") as caught:
        gradcheck(run, np.ones((4, 2)), gradient=backward)
    assert caught.value.mistake == "dropped"


def test_a_chance_match_is_not_named():
    # At 1, the wrong slope 2 − 3x equals the true slope with its sign flipped.
    with pytest.raises(GradientError) as caught:
        gradcheck(lambda x: x * x / 2, 1.0, gradient=lambda x: 2 - 3 * x)
    assert caught.value.mistake is None


def test_a_transposed_shape_is_a_transpose_only_if_its_numbers_are_right():
    def kind(gradient):
        with pytest.raises(GradientError, match="its shape is") as caught:
            gradcheck(lambda W: (W * W).sum(), np.arange(6.0).reshape(2, 3), gradient=gradient)
        return caught.value.mistake

    assert (kind(lambda W: 2 * W.T), kind(lambda W: np.ones((3, 2)))) == ("transpose", None)


def test_a_graph_past_the_limit_is_not_searched():
    with pytest.raises(GradientError, match="at most 1,000 ops") as caught:
        gradcheck(on_tensors, 1.0, np.ones(400), gradient=forgetful(1.0, np.ones(400)))
    assert caught.value.mistake is None


def test_a_property_names_the_mistake_in_its_smallest_case():
    with pytest.raises(GradientError, match=r"(?s)slope of tanh.*smallest case") as caught:
        check_gradients(np.tanh, gradient=lambda g, x: g * (1 - x * x))
    assert caught.value.mistake == "factor"
