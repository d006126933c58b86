"""A whole model, filled from PyTorch's state dict, computes what PyTorch's does."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import tinygrad_rnn as tg
from tinygrad_rnn import nn

TOKENS = np.array([[0, 4], [3, 3], [4, 1]])


def holding(library, **parts):
    model = library.Module()
    for name, part in parts.items():
        setattr(model, name, part)
    return model


def build(library, kind="LSTM", **options):
    """The same model from either library, with a part of every sort."""
    is_ours = library is nn
    if is_ours and kind == "GRU":
        options["reset_after"] = True
    as_list, as_dict = (list, dict) if is_ours else (library.ModuleList, library.ModuleDict)
    layer = getattr(library, kind)(3, 2, 2, bidirectional=True, **options)
    cell = partial(getattr(library, kind + "Cell"), **options)
    model = holding(
        library,
        words=library.Embedding(5, 3),
        encoder=holding(library, rnn=layer, norm=library.LayerNorm(4)),
        cells=as_list([cell(4, 6), cell(6, 3)]),
        heads=as_dict({"next": library.Sequential(library.Linear(3, 3), library.Linear(3, 5))}),
    )
    model.heads["next"][1].weight = model.words.weight
    return model


def run(model, tokens):
    """The logits after the last token, and the embedded tokens."""
    embedded = model.words(tokens)
    states = [None, None]
    for x in model.encoder.norm(model.encoder.rnn(embedded)[0]):
        for k, cell in enumerate(model.cells):
            states[k] = cell(x, states[k])
            x = states[k][0] if isinstance(states[k], tuple) else states[k]
    return model.heads["next"](x), embedded


@pytest.fixture
def trained(torch):
    """Builds PyTorch's model, with weights that all differ from any starting value."""

    def make(*args, **options):
        model, rng = build(torch.nn, *args, **options).double(), np.random.default_rng(0)
        for parameter in model.parameters():
            parameter.data = torch.tensor(rng.normal(0, 0.6, parameter.shape))
        return model

    return make


def assert_same_outputs(torch, ours, theirs):
    expected = run(theirs, torch.tensor(TOKENS))[0].detach()
    assert_allclose(run(ours, TOKENS)[0].data, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
def test_outputs_and_gradients_agree(torch, trained, kind, bias):
    ours, theirs = build(nn, kind), trained(kind, bias=bias)
    nn.load_torch(ours, theirs.state_dict())
    assert ours.heads["next"][1].weight is ours.words.weight
    assert_same_outputs(torch, ours, theirs)

    our_logits, our_embedded = run(ours, TOKENS)
    their_logits, their_embedded = run(theirs, torch.tensor(TOKENS))
    their_embedded.retain_grad()
    tg.cross_entropy(our_logits, [1, 2]).backward()
    torch.nn.functional.cross_entropy(their_logits, torch.tensor([1, 2])).backward()
    assert_allclose(our_embedded.grad, their_embedded.grad, rtol=0, atol=1e-10)

    # Loading PyTorch's gradients as if they were weights lays them out as ours are.
    gradients = {name: p.grad for name, p in theirs.named_parameters()}
    for name, gradient in gradients.items():
        if "bias_hh" in name:  # Two biases that are only ever added have the same gradient.
            shared_rows = len(gradient) * 2 // 3 if kind == "GRU" else len(gradient)
            gradient[:shared_rows] = 0
    expected = build(nn, kind)
    nn.load_torch(expected, gradients)
    for (name, p), gradient in zip(ours.named_parameters(), expected.parameters(), strict=True):
        if not bias and "cells" in name and p.ndim == 1:
            assert p.grad is None
        else:
            assert_allclose(p.grad, gradient.data, rtol=0, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_narrow_dtypes_arrive_exactly(torch, trained, dtype):
    ours, theirs = build(nn), trained().to(getattr(torch, dtype))
    nn.load_torch(ours, theirs.state_dict())
    assert_same_outputs(torch, ours, theirs.double())


def test_the_model_keeps_its_dtype_and_shares_no_memory(torch):
    theirs, ours = torch.nn.RNNCell(2, 3), nn.RNNCell(2, 3, dtype=np.float32)
    nn.load_torch(ours, dict(theirs.named_parameters()))
    before = theirs.weight_hh.detach().clone()
    theirs.weight_hh.data += 1
    assert ours.W.dtype == np.float32
    assert_array_equal(ours.W.data, before)


def test_a_safetensors_file_lists_a_tied_weight_under_one_name(torch, trained, tmp_path):
    from safetensors.torch import save_model

    ours, theirs = build(nn), trained().half()
    save_model(theirs, tmp_path / "model.safetensors")
    arrays = load_file(tmp_path / "model.safetensors")
    assert "words.weight" not in arrays
    nn.load_torch(ours, arrays)
    assert_same_outputs(torch, ours, theirs.double())


@pytest.mark.parametrize("listed", [("first", "second"), ("first",), ("second",)])
def test_a_layer_that_is_held_twice(listed):
    source, layer = nn.LSTM(2, 3), nn.LSTM(2, 3)
    arrays = {f"{path}.{name}": a for path in listed for name, a in nn.to_torch(source).items()}
    nn.load_torch(holding(nn, first=layer, second=layer), arrays)
    assert_array_equal(layer.cells[0].W_o.data, source.cells[0].W_o.data)


def test_copies_of_a_layer_that_differ_are_refused():
    layer = nn.LSTM(2, 3)
    arrays = {
        f"{path}.{name}": array
        for path in ("first", "second")
        for name, array in nn.to_torch(nn.LSTM(2, 3)).items()
    }
    with pytest.raises(ValueError, match=r"first\..* is tied .* second\..* differs"):
        nn.load_torch(holding(nn, first=layer, second=layer), arrays)


def test_a_cells_weight_may_be_tied_to_another_layers():
    model = holding(nn, cell=nn.RNNCell(1, 1), head=nn.Linear(1, 1, bias=False))
    model.head.weight = model.cell.U
    nn.load_torch(model, {"cell.weight_ih": [[2]], "cell.weight_hh": [[3]], "head.weight": [[2]]})
    assert model.head.weight.item() == 2


class Wrapper(nn.Cell):
    """A cell of one's own, with a name that PyTorch's cells use too."""

    def __init__(self):
        self.inner = nn.RNNCell(1, 1)
        self.weight_hh = tg.Parameter([0.0])


def test_a_cell_of_ones_own_keeps_its_names():
    cell = Wrapper()
    nn.load_torch(cell, {"weight_hh": [1], "inner.weight_ih": [[2]], "inner.weight_hh": [[3]]})
    assert (cell.weight_hh.item(), cell.inner.U.item(), cell.inner.W.item()) == (1, 2, 3)


def test_a_prefix_is_suggested_and_picks_a_part(torch, trained):
    ours, theirs = build(nn), trained()
    state_dict = holding(torch.nn, module=theirs, other=torch.nn.Linear(1, 1)).state_dict()
    with pytest.raises(ValueError, match=r"Try prefix='module\.'"):
        nn.load_torch(ours, state_dict)
    nn.load_torch(ours, state_dict, prefix="module.")
    assert_same_outputs(torch, ours, theirs)


def test_a_jitted_model_sees_the_new_weights():
    layer = tg.jit(nn.Linear(1, 1), backend="numpy")
    layer(np.ones(1))
    nn.load_torch(layer, {"weight": [[2]], "bias": [3]})
    assert layer(np.ones(1)).item() == 5


def assert_refused(model, state_dict, message):
    before = model.state_dict()
    with pytest.raises((ValueError, TypeError), match=message):
        nn.load_torch(model, state_dict)
    for name, parameter in model.named_parameters():
        assert_array_equal(parameter.data, before[name])
        assert parameter.requires_grad


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"heads.next.1.bias": None}, "heads.next.1.bias is missing"),
        ({"words.weight": None, "heads.next.1.weight": None}, "words.weight is missing"),
        ({"cells.1.weight_hh": None}, "cells.1.weight_hh is missing"),
        ({"cells.1.bias_ih": np.ones(12)}, "cells.1.bias_hh is missing"),
        (
            {"encoder.rnn.bias_ih_l0": np.ones(8), "encoder.rnn.bias_hh_l0": np.ones(8)},
            "encoder.rnn.bias_ih_l1 is missing",
        ),
        ({"encoder.norm.running_mean": np.ones(4)}, "'encoder.norm.running_mean' is unexpected"),
        ({"encoder.rnn.weight_ih_l2": np.ones(1)}, "'encoder.rnn.weight_ih_l2' is unexpected"),
        ({"cells.0.b_f": np.ones(6)}, "'cells.0.b_f' is unexpected"),
        ({"cells.0.weight_ih": np.ones((24, 5))}, r"cells.0.weight_ih .* instead of \(24, 4\)"),
        ({"words.weight": np.ones(1), "x": 1}, r"words.weight has shape \(1,\).*'x' is unexpected"),
        ({"words.weight": np.ones((5, 3))}, "words.weight is tied.*heads.next.1.weight differs"),
        ({"encoder.norm.bias": np.ones(4, complex)}, "encoder.norm.bias from complex128"),
        ({"encoder.norm.bias": [[1], [1, 2]]}, "encoder.norm.bias to an array"),
    ],
)
def test_a_wrong_entry_is_named_and_nothing_changes(trained, changes, message):
    state_dict = trained(bias=False).state_dict() | changes
    assert_refused(build(nn), {k: v for k, v in state_dict.items() if v is not None}, message)


class Peephole(nn.LSTMCell):
    pass


@pytest.mark.parametrize(
    ("ours", "kind", "options", "message"),
    [
        (nn.GRU(2, 3), "LSTM", {}, "rnn.weight_hh_l0 .* PyTorch's LSTM, .* rnn is GRUCell"),
        (nn.LSTMCell(2, 3), "RNNCell", {}, "rnn.weight_hh .* PyTorch's RNN, .* rnn is LSTMCell"),
        (nn.GRU(2, 3), "GRU", {}, "and rnn before it.*reset_after=True"),
        (nn.LSTM(2, 3), "LSTM", {"proj_size": 1}, "rnn.weight_hr_l0 .* proj_size"),
        (nn.LSTM(2, 3), "LSTM", {"bidirectional": True}, "'rnn.weight_ih_l0_reverse' is unexp"),
        (nn.LSTM(2, 3, 2), "LSTM", {}, "rnn.weight_ih_l1 is missing"),
        (nn.LSTM(2, 3), "LSTMCell", {}, "rnn.weight_ih_l0 is missing.*'rnn.weight_ih' is unexp"),
        (nn.Recurrent(Peephole, 2, 3), "LSTM", {}, "no layer for Peephole, the cell of rnn"),
    ],
)
def test_a_different_layer_is_named_and_nothing_changes(torch, ours, kind, options, message):
    theirs = holding(torch.nn, rnn=getattr(torch.nn, kind)(2, 3, **options))
    assert_refused(holding(nn, rnn=ours), theirs.state_dict(), message)


def test_what_is_no_state_dict_or_no_model_is_explained(torch):
    ours, theirs = nn.Linear(1, 1), torch.nn.Linear(1, 1)
    assert_refused(ours, theirs, r"model\.state_dict\(\)")
    assert_refused(ours, "model.pt", "torch.load")
    assert_refused(ours, {"epoch": 3, "model": theirs.state_dict()}, r"checkpoint\['model'\]")
    assert_refused(ours, torch.nn.Linear(1, 1, device="meta").state_dict(), "weight to an array")
    with pytest.raises(TypeError, match=r"first argument is a torch\.nn"):
        nn.load_torch(theirs, theirs.state_dict())


def test_pytorch_is_not_imported():
    program = (
        "import sys; from tinygrad_rnn import nn;"
        "nn.load_torch(nn.LSTM(2, 3), nn.to_torch(nn.LSTM(2, 3)));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
