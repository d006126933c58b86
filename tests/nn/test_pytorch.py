import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim
from tinygrad_rnn.engine.trees import leaves

KINDS = [("RNN", {}), ("RNN", {"nonlinearity": "relu"}), ("LSTM", {}), ("GRU", {})]
small = st.integers(1, 4)


def agree(ours, theirs, tolerance=1e-10):
    theirs = theirs.detach().numpy()
    assert ours.shape == theirs.shape
    assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def tensors(torch, state_dict):
    return {name: torch.from_numpy(array) for name, array in state_dict.items()}


def run_packed(torch, layer, x, state, lengths):
    if lengths is None:
        return layer(x, state)
    first = layer.batch_first
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, first, enforce_sorted=False)
    output, state = layer(packed, state)
    padded, _ = torch.nn.utils.rnn.pad_packed_sequence(output, first, 0, x.shape[int(first)])
    return padded, state


@pytest.mark.parametrize(("kind", "options"), KINDS)
@settings(max_examples=max(60, settings().max_examples))
@given(
    sizes=st.tuples(small, small, st.integers(1, 3)),
    steps=st.integers(1, 5),
    batch=st.sampled_from([(2,), (3,), (1,), ()]),
    flags=st.tuples(*[st.booleans()] * 4),
    seed=st.integers(0, 2**32),
)
def test_outputs_states_and_gradients_agree(torch, kind, options, sizes, steps, batch, flags, seed):
    (inputs, hidden, layers), (both, batch_first, padded, started) = sizes, flags
    rng, options = np.random.default_rng(seed), {**options, "batch_first": batch_first}
    theirs = getattr(torch.nn, kind)(*sizes, bidirectional=both, **options).double()
    weights = {k: rng.normal(0, 0.6, v.shape) for k, v in theirs.state_dict().items()}
    theirs.load_state_dict(tensors(torch, weights))
    ours = nn.from_torch(theirs.state_dict(), **options)

    arrays = [rng.normal(size=(*batch, steps, inputs) if batch_first else (steps, *batch, inputs))]
    for _ in range(started * (2 if kind == "LSTM" else 1)):
        arrays.append(rng.normal(size=(layers * (1 + both), *batch, hidden)))
    lengths = rng.integers(1, steps + 1, batch).tolist() if padded and batch else None
    our_inputs = [tg.Parameter(a) for a in arrays]
    their_inputs = [torch.tensor(a, requires_grad=True) for a in arrays]

    def arguments(x, *state):
        return x, (state if len(state) == 2 else state[0] if state else None), lengths

    our_results = leaves(ours(*arguments(*our_inputs)))
    their_results = leaves(run_packed(torch, theirs, *arguments(*their_inputs)))
    upstream = [rng.normal(size=result.shape) for result in our_results]
    sum((y * g).sum() for y, g in zip(our_results, upstream, strict=True)).backward()
    torch.autograd.backward(their_results, [torch.tensor(g) for g in upstream])
    for a, b in zip(our_results, their_results, strict=True):
        agree(a.data, b)
    for a, b in zip(our_inputs, their_inputs, strict=True):
        agree(a.grad, b.grad)

    for parameter in ours.parameters():
        parameter.data = parameter.grad  # to_torch then lays the gradients out as PyTorch's
    gradients = nn.to_torch(ours)
    for name, parameter in theirs.named_parameters():
        gradient = gradients[name]
        if name.startswith("bias_hh"):  # two biases that are only ever added share a gradient
            merged = 2 * hidden if kind == "GRU" else len(gradient)
            gradient[:merged] = gradients[name.replace("hh", "ih")][:merged]
        agree(gradient, parameter.grad)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}),
        ("Adam", {"lr": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.5}),
        ("Adam", {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ],
)
def test_twenty_updates_follow_torch_optim(torch, kind, options):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(3, 4)), rng.normal(size=4), rng.normal()
    ours = [tg.Parameter(a) for a in arrays]
    theirs = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays]
    for library, optimizers, params in [(tg, optim, ours), (torch, torch.optim, theirs)]:
        optimizer = getattr(optimizers, kind)(params, **options)
        W, b, rare = params
        for step in range(20):
            optimizer.zero_grad()
            loss = (library.tanh(W @ b) ** 2).sum()
            (loss + rare**4 if step % 3 == 1 else loss).backward()  # at times it has no gradient
            optimizer.step()
    for a, b in zip(ours, theirs, strict=True):
        agree(a.data, b)


@pytest.mark.parametrize(("kind", "options"), [*KINDS[:3], ("GRU", {"reset_after": True})])
def test_our_weights_run_in_pytorch_and_come_back_unchanged(torch, kind, options):
    rng = np.random.default_rng(0)
    ours = getattr(nn, kind)(3, 4, 2, bidirectional=True, **options)
    ours.load_state_dict({k: rng.normal(size=v.shape) for k, v in ours.state_dict().items()})
    shared = {k: v for k, v in options.items() if k == "nonlinearity"}
    theirs = getattr(torch.nn, kind)(3, 4, 2, bidirectional=True, **shared).double()
    theirs.load_state_dict(tensors(torch, nn.to_torch(ours)))
    x = rng.normal(size=(5, 2, 3))
    agree(ours(x)[0].data, theirs(torch.tensor(x))[0])
    back = nn.from_torch(nn.to_torch(ours), **shared)
    for a, b in zip(ours.parameters(), back.parameters(), strict=True):
        assert_array_equal(a.data, b.data)


def test_the_forget_bias_is_not_counted_twice(torch):
    theirs = torch.nn.LSTM(1, 2, 2, bidirectional=True).double()
    ours = nn.LSTM(1, 2, 2, bidirectional=True, forget_bias=1)
    theirs.load_state_dict(
        tensors(torch, {k: v * ("bias" in k) for k, v in nn.to_torch(ours).items()})
    )
    ones = torch.ones(4, 2).double()
    _, (_, c) = theirs(torch.ones(1, 1).double(), (ones, ones))
    agree(np.full((4, 2), 0.731059), c, 5e-7)


def test_a_float32_layer_without_biases_inside_a_model(torch):
    model = torch.nn.ModuleDict(
        {"gru": torch.nn.GRU(2, 3, bias=False), "head": torch.nn.Linear(3, 1)}
    )
    with pytest.raises(ValueError, match=r"gru\.weight_ih_l0.*prefix="):
        nn.from_torch(model.state_dict())
    ours, x = nn.from_torch(dict(model.named_parameters()), prefix="gru."), torch.rand(4, 2)
    assert ours(x.numpy())[0].dtype == np.float32
    agree(ours(x.numpy())[0].data, model.gru(x)[0], 1e-6)


def test_the_other_layers_take_pytorchs_weights_as_they_are(torch):
    def build(library):
        layers = library.Embedding(5, 4, -1), library.LayerNorm((2, 4)), library.Linear(4, 3)
        return library.Sequential(*layers)

    ours, theirs, tokens = build(nn), build(torch.nn).double(), [[0, 4], [3, 3], [4, 1]]
    ours.load_state_dict(theirs.state_dict())
    (ours(tokens) ** 3).sum().backward()
    (theirs(torch.tensor(tokens)) ** 3).sum().backward()
    agree(ours(tokens).data, theirs(torch.tensor(tokens)))
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        agree(a.grad, b.grad)


def test_a_projection_is_refused(torch):
    with pytest.raises(ValueError, match="proj_size"):
        nn.from_torch(torch.nn.LSTM(3, 4, proj_size=2).state_dict())


class Peephole(nn.LSTMCell):
    pass


def changed(**arrays):
    state_dict = nn.to_torch(nn.LSTM(3, 4, 2)) | arrays
    return nn.from_torch({k: v for k, v in state_dict.items() if v is not None})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.to_torch(nn.GRU(3, 4)), "reset_after=True"),
        (lambda: nn.to_torch(nn.Recurrent(Peephole, 3, 4)), "no layer for Peephole"),
        (lambda: nn.to_torch(nn.LSTMCell(3, 4)), "layer, not LSTMCell"),
        (lambda: nn.LSTM(3, 4, proj_size=2), "no projection"),
        (lambda: nn.from_torch(nn.LSTM(3, 4)), r"state_dict\(\)"),
        (
            lambda: nn.from_torch(nn.to_torch(nn.GRU(3, 4, reset_after=True)), reset_after=False),
            "reset",
        ),
        (lambda: changed(bias_hh_l1=None), "bias_hh_l1 is missing"),
        (lambda: changed(weight_ih_l1=None), "'weight_hh_l1' is unexpected"),
        (lambda: changed(weight_hh_l0=np.ones((8, 4))), "fit no RNN"),
        (lambda: changed(bias_ih_l0=np.ones(1)), r"\(1,\) instead of \(16,\)"),
    ],
)
def test_what_cannot_be_converted_says_why(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_state_dict_of_a_model_with_tied_weights_loads(torch):
    theirs = torch.nn.Sequential(torch.nn.Embedding(5, 2), torch.nn.Linear(2, 5))
    ours = nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 5))
    for model in (theirs, ours):
        model[1].weight = model[0].weight
    ours.load_state_dict(theirs.state_dict())
    assert ours[1].weight is ours[0].weight
    assert_allclose(ours([1, 4]).data, theirs(torch.tensor([1, 4])).detach(), atol=1e-5)


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_a_layer_without_biases_trains_as_in_pytorch(torch, kind):
    theirs = getattr(torch.nn, kind)(2, 3, bias=False, dtype=torch.float64)
    ours, x = nn.from_torch(theirs.state_dict()), np.ones((4, 2))
    theirs(torch.tensor(x))[0].sum().backward()
    ours(x)[0].sum().backward()
    torch.optim.SGD(theirs.parameters(), 0.1).step()
    optim.SGD(ours.parameters(), 0.1).step()
    assert_allclose(ours(x)[0].data, theirs(torch.tensor(x))[0].detach(), atol=1e-10)
