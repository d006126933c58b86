import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.testing import (
    GradientError,
    NothingChecked,
    check_gradients,
    gradcheck,
    strategies,
)
from tinygrad_rnn.testing.cases import literal
from tinygrad_rnn.testing.programs import LINES

few = settings(max_examples=8, database=None)
seeded = settings(derandomize=True)


@tg.primitive(lambda g, y, a, b: g @ b.T, lambda g, y, a, b: a @ g)
def product(a, b):
    return a @ b


class Leaky(nn.Cell):
    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.peephole = tg.Parameter(np.zeros(hidden_size))

    def forward(self, x, h):
        return tg.tanh(x.sum(axis=-1, keepdims=True) + self.peephole * h.detach())


@pytest.mark.parametrize(
    ("f", "signature", "op"),
    [(product, "(m, k), (k, n) -> (m, n)", "product"), (Leaky, None, None)],
)
def test_a_failure_prints_code_that_fails_again(f, signature, op):
    with pytest.raises(GradientError) as caught:
        check_gradients(f, signature, settings=seeded)
    message = str(caught.value)
    assert caught.value.op == op
    assert len(message.splitlines()) <= 15
    code = "\n".join(line.strip() for line in message.split("smallest case found:")[1].split("\n"))
    with pytest.raises(GradientError) as again:
        exec(code, {"gradcheck": gradcheck, "np": np, "tg": tg, "nn": nn, f.__name__: f})
    assert message.startswith(str(again.value))


def test_it_shrinks():
    with pytest.raises(GradientError, match=r"gradcheck\(f, np.array\(0.0\), gradient=gradient\)"):
        check_gradients(lambda x: np.sin(x), gradient=lambda g, x: -g * np.cos(x))


def test_shapes_domains_and_settings_are_obeyed():
    seen = set()

    def f(a, b):
        assert a.shape[-1] == b.shape[0] and b.shape[1] == 5
        seen.add((a.shape, float(a.data.min().round(4)), float(b.data.max().round(4))))
        return tg.log(a) @ b

    again = check_gradients(f, "(m,k),(k,5)", domain=[(0.5, 1), (-9, -8)], settings=few)
    assert all(low > 0.4 and high < -7.8 for _, low, high in seen)
    seen.clear()
    again()
    assert seen


def test_the_loaded_profile_is_obeyed():
    shapes, before = set(), settings.get_current_profile_name()
    settings.register_profile("two", max_examples=2, database=None)
    settings.load_profile("two")
    try:
        check_gradients(lambda x: shapes.add(x.shape) or x * x)
    finally:
        settings.load_profile(before)
    assert 1 <= len(shapes) <= 2


def test_a_property_that_never_checks_anything_fails():
    with pytest.raises(NothingChecked, match="every drawn case"):
        check_gradients(tg.log, domain=(-2, -1), settings=few)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"domain": (1, 0)}, "low < high"), ({"domain": [(0, 1)] * 2}, "2 domains")],
)
def test_bad_domains(options, message):
    with pytest.raises(ValueError, match=message):
        check_gradients(tg.tanh, **options, settings=few)


@given(strategies.arrays(strategies.shapes(min_side=0), st.floats(-1e9, 1e9)))
def test_a_literal_gives_the_same_array(x):
    again = np.asarray(eval(literal(x)))
    np.testing.assert_array_equal(again, x, strict=True)
    assert again.flags.c_contiguous == x.flags.c_contiguous


@few
@given(st.data())
def test_strategies_fit_each_other(data):
    cell = data.draw(strategies.cells(nn.LSTMCell, hidden_size=2, dtype=np.float32))
    xs = data.draw(strategies.sequences(cell.input_size, steps=4, batch=5))
    output, _ = nn.Recurrent(cell)(xs)
    assert (output.shape, output.dtype, output.requires_grad) == ((4, 5, 2), np.float32, True)
    assert all(p.data.all() for p in cell.parameters())
    assert sum(data.draw(strategies.broadcastable(3))).requires_grad
    program = data.draw(strategies.programs(scalar=True))
    assert program(*program.inputs).shape == ()


@pytest.mark.parametrize("line", [line for line in LINES if "{axis}" in line])
def test_a_programs_line_that_takes_a_tensor_takes_an_array_too(line):
    f = eval(f"lambda a, b, c: {line.format(a='a', b='b', c='c', axis=0)}", {"tg": tg, "np": np})
    for x in (np.array(1.0), np.ones(2)):
        try:
            expected = f(*[tg.Tensor(x)] * 3)
        except (ValueError, IndexError):
            assert not x.shape
        else:
            np.testing.assert_array_equal(f(x, x, x), expected.data)


def test_a_cell_for_one_sequence_at_a_time():
    class Textbook(nn.RNNCell):
        def forward(self, x, h):
            return tg.tanh(self.W @ h + self.U @ x + self.b)

    check_gradients(Textbook, settings=settings(max_examples=15, derandomize=True))


@pytest.mark.parametrize(
    ("signature", "message"),
    [(None, "give a signature"), ("(m,k)(k,n)", "commas between"), (np.ones(2), "use gradcheck")],
)
def test_a_missing_or_wrong_signature_is_named(signature, message):
    with pytest.raises((ValueError, TypeError), match=message):
        check_gradients(product, signature, settings=few)
