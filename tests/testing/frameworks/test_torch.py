from functools import partial

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

from tinygrad_rnn.testing import GradientError, NothingChecked, check_gradients, gradcheck

torch = pytest.importorskip("torch")
nn = torch.nn
FEW = settings(max_examples=10)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def failure(*arguments, check=gradcheck, **options):
    with pytest.raises(GradientError) as caught:
        check(*arguments, **options)
    assert not isinstance(caught.value, NothingChecked), caught.value
    return caught.value


def rule(forward, backward):
    class Mine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, g):
            return backward(g, *ctx.saved_tensors)

    return Mine


Tanh = rule(torch.tanh, lambda g, x: g / x.cosh() ** 2)
WrongTanh = rule(torch.tanh, lambda g, x: 1.001 * g / x.cosh() ** 2)


class Cell(nn.Module):
    squash = Tanh

    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.gates = nn.Linear(input_size + hidden_size, 4 * hidden_size)

    def forward(self, x, state):
        h, c = state
        i, f, g, o = self.gates(torch.cat([x, h], -1)).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * self.squash.apply(c), c


class WrongCell(Cell):
    squash = WrongTanh


def unroll(cell, xs):
    state = (torch.zeros(2, 4), torch.zeros(2, 4, dtype=torch.float32))
    for x in xs:
        state = cell(x, state)
    return state


@pytest.mark.parametrize("seed", range(20))
def test_float32_lstms_pass_at_every_seed(seed):
    torch.manual_seed(seed)
    xs = torch.randn(12, 2, 3)
    report = gradcheck(nn.LSTM(3, 4), xs, rng=seed)
    assert report.checked == ["input", "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]
    assert not report.in_float32
    report = gradcheck(partial(unroll, Cell(3, 4)), xs, rng=seed)
    assert report.checked == ["xs", "gates.weight", "gates.bias"]


def test_a_wrong_rule_inside_a_module_is_listed():
    error = failure(partial(unroll, WrongCell(3, 4)), torch.randn(5, 2, 3))
    assert "custom rules:       Mine" in str(error)


@pytest.mark.parametrize("f", [WrongTanh, WrongTanh.apply])
@pytest.mark.parametrize("x", [torch.tensor([0.5, 1.0]), [0.5, 1.0], np.ones(2), 0.5])
def test_a_function_or_its_apply(f, x):
    error = failure(f, x)
    assert (error.op, error.argument) == ("Mine", 0)
    assert "wrong for argument 0 (x)" in str(error)
    assert "1.001 times" in str(error)
    assert "kink" not in str(error)


def test_a_parameter_is_named_also_through_a_closure():
    layer = nn.Linear(2, 2)
    layer.bias.register_hook(lambda g: -g)
    for f in (layer, layer.forward, lambda x: layer(x).tanh()):
        error = failure(f, torch.randn(3, 2))
        assert error.argument == "bias"
        assert "the sign is flipped" in str(error)


def test_closures_over_plain_tensors():
    W, constant = torch.randn(3, 3, requires_grad=True), torch.randn(3, 3)
    assert gradcheck(lambda x: x @ W @ constant, torch.randn(3)).checked == ["x", "parameter0"]
    assert failure(lambda: WrongTanh.apply(W), framework="torch").argument == "parameter0"

    earlier = W / 3
    report = gradcheck(lambda x: x @ earlier @ W, torch.randn(3))
    assert (report.checked, report.unchecked) == (["x"], ["parameter0"])
    assert W.grad is None


class Restless(nn.Module):
    """It changes all that a forward pass can change. `stop` gets its result."""

    def __init__(self, stop):
        super().__init__()
        self.stop = stop
        self.lstm = nn.LSTM(3, 4, 2, dropout=0.5)
        self.norm = nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 2).eval()
        self.head.bias.requires_grad_(False)
        self.register_buffer("total", torch.zeros(()))
        self.generator = torch.Generator().manual_seed(1)
        self.history = []

    def forward(self, xs):
        self.total = self.total + xs.detach().sum()
        self.cache = torch.rand(4, generator=self.generator)
        self.history.append(1)
        y = self.head(self.norm(self.lstm(xs)[0][-1]) * self.cache)
        return self.stop(y)


@pytest.mark.parametrize("ending", ["pass", "fault", "error", 1, 2, 3, 9])
def test_everything_is_put_back(ending):
    calls = []

    def stop(y):
        calls.append(1)
        if len(calls) == ending:
            raise KeyboardInterrupt
        if ending == "error":
            raise ValueError
        return WrongTanh.apply(y) if ending == "fault" else y

    model, xs = Restless(stop), torch.randn(3, 5, 3, requires_grad=True)
    model.head.weight.grad = torch.ones(2, 4)
    tensors = [xs, *model.parameters(), *model.buffers()]

    def snapshot():
        return (
            [id(x) for x in [xs, *model.parameters(), *model.buffers()]],
            [(x.dtype, x.data_ptr(), x.tolist(), x.requires_grad, id(x.grad)) for x in tensors],
            model.head.weight.grad.tolist(),
            [(part.training, sorted(vars(part))) for part in model.modules()],
            (list(model.history), model.generator.get_state().tolist()),
            (torch.get_rng_state().tolist(), torch.get_default_dtype(), torch.is_grad_enabled()),
            len(nn.modules.module._global_forward_pre_hooks),
            xs.float().dtype,
        )

    before = snapshot()
    if ending == "pass":
        assert gradcheck(model, xs).unchecked == ["head.bias"]
    else:
        raised = {"fault": GradientError, "error": ValueError}.get(ending, KeyboardInterrupt)
        with pytest.raises(raised):
            gradcheck(model, xs)
    assert snapshot() == before


def test_a_graph_from_before_the_check_still_works():
    layer, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1)), torch.randn(3, 2)
    expected = torch.autograd.grad(layer(x).sum(), layer[0].weight)[0]
    loss = layer(x).sum()
    gradcheck(layer, x)
    loss.backward()
    assert torch.equal(layer[0].weight.grad, expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_under_a_mode_without_gradients(mode):
    layer, x = nn.Linear(2, 2), torch.randn(2)
    with mode():
        assert gradcheck(layer, x).checked == ["input", "weight", "bias"]


def test_arguments_and_outputs_without_gradients():
    class Pick(torch.autograd.Function):
        @staticmethod
        def forward(x, index, mask, scale, mode):
            return scale * (x * mask)[index], x.argmax(), x.mean()

        @staticmethod
        def setup_context(ctx, inputs, outputs):
            ctx.x, ctx.index, ctx.mask, ctx.scale, _ = inputs
            ctx.mark_non_differentiable(*outputs[1:])

        @staticmethod
        def backward(ctx, g, *_):
            dx = torch.zeros_like(ctx.x).index_add(0, ctx.index, g) * ctx.mask * ctx.scale
            return dx, None, None, None, None

    x, mask = torch.randn(3, requires_grad=True), torch.tensor([1.0, 0.0, 1.0])
    report = gradcheck(Pick, x, torch.tensor([0, 0, 2]), mask, 2.5, "sum")
    assert (report.checked, report.unchecked) == (["x"], ["mask", "scale", "float output 1"])
    error = failure(Pick, x.detach(), torch.tensor([0, 2]), mask, 2.5, "sum")
    assert error.argument == 2
    assert "requires_grad=True on the other inputs" in str(error)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.mul_(2).relu_(),
        partial(nn.functional.dropout, p=0.3),
        lambda x: {"parts": [x.sin(), (x.sum(), None)], "name": "sin"},
        lambda x: torch.fft.rfft(x) ** 2,
        lambda x: torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=True),
        lambda x: torch.autograd.grad(x.sin().sum(), x, create_graph=True)[0],
        lambda x: torch.compile(Tanh.apply)(x),
        lambda x: nn.Linear(3, 2)(x),
        lambda x: x.sin() * torch.from_numpy(np.arange(3.0)),
        lambda x: x.to_sparse() * 2,
        lambda x: x * np.random.rand(),
    ],
)
def test_what_right_functions_do(f):
    x = torch.randn(2, 3)
    before = x.clone()
    assert len(gradcheck(f, x).checked) == 1
    assert torch.equal(x, before)


def test_unusual_inputs_and_modules():
    assert gradcheck(nn.Embedding(4, 2, sparse=True), torch.tensor([1, 1])).checked == ["weight"]
    assert gradcheck(torch.sin, torch.randn(3).expand(2, 3)).checked
    assert gradcheck(nn.Linear(2, 2).bfloat16(), torch.randn(2).bfloat16()).checked
    assert len(gradcheck(torch.jit.script(nn.Linear(2, 2)), torch.randn(2)).checked) == 3
    packed = nn.utils.rnn.pack_sequence([torch.randn(3, 2), torch.randn(2, 2)])
    assert len(gradcheck(nn.GRU(2, 2), packed).checked) == 5


def test_a_module_under_a_transform_is_put_back():
    layer, x = nn.Linear(3, 3), torch.randn(2, 3)
    weight = layer.weight

    def with_weight(w):
        return torch.func.functional_call(layer, {"weight": w}, x).sin().sum()

    assert gradcheck(with_weight, torch.randn(3, 3)).checked == ["w", "bias"]
    assert len(gradcheck(torch.func.grad(with_weight), torch.randn(3, 3)).checked) == 2
    assert len(gradcheck(torch.vmap(layer), x).checked) == 3
    assert len(gradcheck(torch.autocast("cpu")(lambda x: layer(x)), x).checked) == 3
    assert layer.weight is weight
    assert weight.dtype == torch.float32


def test_a_lazy_module_is_refused_and_stays_lazy():
    layer = nn.LazyLinear(2)
    for f in (layer, lambda x: layer(x)):
        with pytest.raises(NothingChecked, match="Call it once first"):
            gradcheck(f, torch.ones(3))
    assert layer(torch.ones(3)).dtype == torch.float32


def test_complex_inputs():
    z = torch.randn(3, dtype=torch.complex64)
    assert gradcheck(rule(torch.exp, lambda g, x: g * x.exp().conj()), z).checked == ["x"]
    failure(rule(torch.exp, lambda g, x: g * x.exp()), z)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_casts_inside_lose_nothing(dtype):
    x = torch.randn(5)
    assert not gradcheck(lambda x: Tanh.apply(x.to(dtype)), x).in_float32
    failure(lambda x: WrongTanh.apply(x.to(dtype)), x)


@pytest.mark.parametrize("result", [np.float32, np.float64])
def test_float32_in_numpy(result):
    def forward(x):
        return torch.from_numpy(np.array(np.tanh(x.detach().numpy().astype(np.float32)), result))

    check_gradients(rule(forward, lambda g, x: g / x.cosh() ** 2), settings=FEW)
    assert "1.01" in str(failure(rule(forward, lambda g, x: 1.01 * g / x.cosh() ** 2), [0.3, 1.0]))


def test_a_kernel_for_float32_only():
    def forward(x):
        assert x.dtype == torch.float32
        return x.tanh()

    x = torch.randn(5)
    assert "as float32" in str(gradcheck(rule(forward, lambda g, x: g / x.cosh() ** 2), x))
    failure(rule(forward, lambda g, x: 1.001 * g / x.cosh() ** 2), x)
    failure(rule(forward, lambda g, x: None), x)
    failure(rule(lambda x: forward(x).relu(), lambda g, x: g / x.cosh() ** 2), [-1.0, 1.0])


def test_what_cannot_be_judged():
    rng = np.random.default_rng(0)

    def half(x):
        return torch.from_numpy(x.detach().numpy().astype(np.float16))

    for f, x, reason in [
        (rule(half, lambda g, x: g), torch.randn(2), "rounds to float16"),
        (lambda x: x * rng.random(), torch.randn(2), "two calls"),
        (lambda x: x > 0, torch.randn(2), "no finite float"),
        (lambda x: x * 2.0, torch.tensor([1, 2]), "no float array"),
    ]:
        with pytest.raises(NothingChecked, match=reason):
            gradcheck(f, x)


@pytest.mark.parametrize(
    ("backward", "text"),
    [
        (lambda g, x: None, "returns None"),
        (lambda g, x: g.T, "expected shape"),
        (lambda g, x: (g, g), "incorrect number of gradients"),
        (lambda g, x: g.mul_(2), "Clone it first"),
        (lambda g, x: 2 * g.as_strided(g.shape, (3, 1)), "contiguous"),
    ],
)
def test_faults_of_form(backward, text):
    assert text in str(failure(rule(lambda x: 2 * x, backward), torch.randn(2, 3)))


def test_ties():
    x = torch.tensor([2.0, 2.0, 1.0])
    gradcheck(rule(torch.max, lambda g, x: g * (x == x.max()) / (x == x.max()).sum()), x)
    gradcheck(rule(torch.max, lambda g, x: g * (torch.arange(3) == x.argmax())), x)
    assert "x[0] = x[1] = t" in str(failure(rule(torch.max, lambda g, x: g * (x == x.max())), x))


def test_second_order():
    x = torch.randn(3)
    gradcheck(Tanh, x, order=3)
    gradcheck(nn.GRUCell(3, 2), x, order=2)
    detached = rule(torch.sin, lambda g, x: g * x.detach().cos())
    gradcheck(detached, x)
    assert "wrong at order 2" in str(failure(detached, x, order=2))

    class Once(Tanh):
        backward = staticmethod(torch.autograd.function.once_differentiable(Tanh.backward))

    gradcheck(Once, x)
    with pytest.raises(NotImplementedError, match="once_differentiable"):
        gradcheck(Once, x, order=2)


def test_a_drawn_failure_is_shrunk_and_its_code_runs(rerun):
    error = failure(WrongTanh, check=check_gradients)
    code = rerun(error, torch=torch, Mine=WrongTanh)
    assert code == "gradcheck(Mine, torch.tensor(0.0, requires_grad=True))"


def test_drawn_inputs_are_not_all_contiguous(rerun):
    def f(x):
        return rule(torch.sin, lambda g, x: g * x.cos() * x.is_contiguous()).apply(x)

    many = settings(max_examples=200)
    error = failure(f, "(m,n)", check=check_gradients, framework="torch", settings=many)
    rerun(error, torch=torch, f=f)


def test_large_values_are_drawn_unless_a_domain_is_given():
    clipped = rule(lambda x: x * x, lambda g, x: 2 * g * x.clamp(-20, 20))
    failure(clipped, check=check_gradients, settings=settings(max_examples=200))
    check_gradients(clipped, domain=(-3, 3), settings=FEW)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (1 - x.sigmoid()).log().mean(),
        lambda x: (1 - x.tanh() ** 2).log(),
        lambda x: x * (1 + x.exp()).log().tanh(),
    ],
)
def test_a_function_that_loses_its_digits_at_large_values_is_no_fault(f):
    check_gradients(f, "(n)", framework="torch")


def test_drawn_indices():
    domain = [(-3, 3), st.integers(0, 2)]
    check_gradients(lambda x, i: x[i], "(3),(n)", domain=domain, framework="torch", settings=FEW)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LSTM(5, 7),
        lambda: nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)),
        lambda: nn.GRUCell,
        lambda: nn.Tanh,
        lambda: Cell(5, 6),
    ],
)
def test_the_shapes_of_a_module_are_found(build):
    module = build()
    state = torch.get_rng_state()
    check_gradients(module, settings=settings(max_examples=4))
    assert torch.equal(torch.get_rng_state(), state)


def test_a_class_is_built_in_the_code_of_a_failure(rerun):
    code = rerun(failure(WrongCell, check=check_gradients), torch=torch, WrongCell=WrongCell)
    assert "module = WrongCell(2, 3)" in code


def test_misuse():
    x = torch.ones(2)
    with pytest.raises(TypeError, match="each input by itself"):
        gradcheck(lambda a, b: a * b, (x, x))
    with pytest.raises(TypeError, match=r"gradcheck\(f, x\)"):
        gradcheck(Tanh, (x,))
    with pytest.raises(TypeError, match="not its class"):
        gradcheck(nn.Tanh, x)
    with pytest.raises(ValueError, match="gradient="):
        gradcheck(torch.sum, x, gradient=lambda x: x)
    with pytest.raises(ValueError, match="Give a signature"):
        check_gradients(nn.Conv3d(2, 2, 9))
    with pytest.raises(TypeError, match='framework="torch"'):
        check_gradients(lambda x: torch.sin(x))
