"""Models and layers to and from PyTorch's state dicts, without importing PyTorch.

pytorch_names.py matches the names, and pytorch_gates.py rearranges each cell's weights.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.nn.cell import Cell
from tinygrad_rnn.nn.cells import GRUCell, LSTMCell, RNNCell
from tinygrad_rnn.nn.members import unwrapped
from tinygrad_rnn.nn.module import Module
from tinygrad_rnn.nn.pytorch_gates import (
    BIASES,
    WEIGHTS,
    cell_type_for,
    check_has_counterpart,
    to_ours,
    to_theirs,
)
from tinygrad_rnn.nn.pytorch_names import CellNames, cells_of, cells_to_fill, parameters_to_fill
from tinygrad_rnn.nn.recurrent import GRU, LSTM, RNN, BuiltInRecurrent, Recurrent
from tinygrad_rnn.state_dicts import as_arrays, check_alike

LAYERS: dict[type[Cell], type[BuiltInRecurrent]] = {RNNCell: RNN, LSTMCell: LSTM, GRUCell: GRU}


def load_torch(model: Module, state_dict: Mapping[str, ArrayLike], *, prefix: str = "") -> None:
    """Fill a model from the state dict of a PyTorch model whose parts have the same names.

    The values may be arrays or tensors. `prefix`, such as "encoder.", takes only the names that
    begin with it. If anything does not fit, the error names it, and nothing is changed.

    >>> model = nn.Module()
    >>> model.rnn, model.head = nn.RNN(1, 1), nn.Linear(1, 1, bias=False)
    >>> state_dict = {"rnn.weight_ih_l0": [[2]], "rnn.weight_hh_l0": [[3]], "head.weight": [[4]]}
    >>> nn.load_torch(model, state_dict)
    >>> model.rnn.cells[0].U.item(), model.head.weight.item()
    (2.0, 4.0)
    """
    if not isinstance(module := unwrapped(model), Module):
        raise TypeError(
            "load_torch fills a model built from tinygrad_rnn.nn, but its first argument is a "
            f"{type(model).__module__}.{type(model).__name__}. Write load_torch(model, state_dict)."
        )
    arrays = _arrays_under(prefix, state_dict)
    cells = cells_to_fill(module, arrays)
    parameters = parameters_to_fill(module, arrays, cells)
    for entry in cells:
        _check_same_cell(entry, arrays, ".".join(entry.owner) or f"this {type(module).__name__}")

    # PyTorch's `bias=False` leaves out all the biases of a layer, never only some.
    with_biases = {
        entry.owner for entry in cells for name in BIASES if entry.theirs(name) in arrays
    }
    expected = {name: parameter.shape for name, parameter in parameters.items()}
    for entry in cells:
        for name, array in to_theirs(entry.cell).items():
            if name in WEIGHTS or entry.owner in with_biases:
                expected[entry.theirs(name)] = array.shape
    try:
        check_alike(expected, arrays)
    except ValueError as error:
        _suggest_prefix(error, expected, state_dict, prefix)
        raise

    ours = {name: arrays[name] for name in parameters}
    for entry in cells:
        ours |= _converted(entry, arrays)
    module.load_state_dict(ours)  # It refuses tied copies that differ, and writes all or nothing.
    for entry in cells:
        if entry.owner not in with_biases:
            _freeze_biases(entry.cell)


def from_torch(
    state_dict: Mapping[str, ArrayLike], *, prefix: str = "", **options: Any
) -> Recurrent:
    """The RNN, LSTM or GRU that computes what PyTorch's does with these arrays or tensors.

    A state dict does not say `batch_first`, `dropout` or `nonlinearity`: pass them as options.
    `prefix`, such as "lstm.", picks one layer from the state dict of a whole model.

    >>> state_dict = {"weight_ih_l0": np.ones((8, 3)), "weight_hh_l0": np.ones((8, 2))}
    >>> layer = nn.from_torch(state_dict, batch_first=True)
    >>> type(layer).__name__, layer.input_size, layer.hidden_size
    ('LSTM', 3, 2)
    """
    arrays = _arrays_under(prefix, state_dict)
    if not {"weight_ih_l0", "weight_hh_l0"} <= arrays.keys():
        raise ValueError(
            f"found no {prefix}weight_ih_l0 and {prefix}weight_hh_l0 among {list(state_dict)}. "
            "Pass the state dict of an RNN, LSTM or GRU, or its name in a model as prefix='name.'. "
            "For a single cell or a whole model, use nn.load_torch."
        )
    _check_no_projection("weight_hr_l0", arrays)
    layer = _layer_for(arrays, options)
    load_torch(layer, arrays)
    return layer


def to_torch(layer: Recurrent) -> dict[str, Array]:
    """The state dict, as arrays, of the PyTorch layer that computes what this one does.

    >>> nn.to_torch(nn.LSTM(3, 2))["weight_ih_l0"].shape  # Four gates of two units are stacked.
    (8, 3)
    """
    if not isinstance(layer, Recurrent):
        raise TypeError(f"to_torch takes an RNN, LSTM or GRU layer, not {type(layer).__name__}")
    state_dict = {}
    for entry in cells_of(layer):
        check_has_counterpart(entry.cell, f"this {type(layer).__name__}")
        for name, array in to_theirs(entry.cell).items():
            state_dict[entry.theirs(name)] = array
    return state_dict


def _arrays_under(prefix: str, state_dict: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """The entries whose names begin with `prefix`, by the rest of their names."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"expected a state dict, not a {type(state_dict).__name__}. Pass model.state_dict(), "
            "or what torch.load or safetensors.numpy.load_file reads from a file."
        )
    chosen = {name: value for name, value in state_dict.items() if str(name).startswith(prefix)}
    return {str(name).removeprefix(prefix): array for name, array in as_arrays(chosen).items()}


def _layer_for(arrays: dict[str, Array], options: dict[str, Any]) -> Recurrent:
    """A new layer of the kind and sizes that the arrays imply."""
    W_x, W_h = arrays["weight_ih_l0"], arrays["weight_hh_l0"]
    cell_type = cell_type_for(W_h)
    if cell_type is None or W_x.ndim != 2:
        raise ValueError(f"weights of shapes {W_x.shape} and {W_h.shape} fit no RNN, LSTM or GRU")
    num_layers = 1
    while f"weight_ih_l{num_layers}" in arrays:
        num_layers += 1
    implied: dict[str, Any] = {
        "num_layers": num_layers,
        "bidirectional": "weight_ih_l0_reverse" in arrays,
        "dtype": np.result_type(W_h.dtype, np.float32),
    }
    if cell_type is GRUCell:
        implied["reset_after"] = True
    return LAYERS[cell_type](W_x.shape[1], W_h.shape[1], **(implied | options))


def _check_same_cell(entry: CellNames, arrays: Mapping[str, Array], owner: str) -> None:
    """Raise if the arrays are for a cell with other equations."""
    _check_no_projection(entry.theirs("weight_hr"), arrays)
    name = entry.theirs("weight_hh")
    their_type = cell_type_for(arrays[name]) if name in arrays else None
    if their_type and not isinstance(entry.cell, their_type):
        raise ValueError(
            f"{name} has shape {arrays[name].shape}, so it comes from PyTorch's "
            f"{LAYERS[their_type].__name__}, but the cell of {owner} is "
            f"{type(entry.cell).__name__}. Build it with the same kind of cell."
        )
    check_has_counterpart(entry.cell, owner)


def _check_no_projection(name: str, arrays: Mapping[str, Array]) -> None:
    if name in arrays:
        raise ValueError(
            f"{name} comes from an LSTM with a proj_size, and nn.LSTM has no projection"
        )


def _suggest_prefix(
    error: ValueError, expected: Iterable[str], names: Iterable[str], prefix: str
) -> None:
    """Wrappers such as PyTorch's `DataParallel` and `torch.compile` put a word before each name."""
    first = next(iter(expected), "")
    prefixes = [str(name).removesuffix(first) for name in names if f".{name}".endswith(f".{first}")]
    if prefixes and prefix not in prefixes:
        error.add_note(f"There is a {prefixes[0]}{first}. Try prefix={prefixes[0]!r}.")


def _converted(entry: CellNames, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """One cell's part of the model's own state dict."""
    theirs = {
        name: arrays[entry.theirs(name)]
        for name in WEIGHTS + BIASES
        if entry.theirs(name) in arrays
    }
    return {entry.ours(name): array for name, array in to_ours(entry.cell, theirs).items()}


def _freeze_biases(cell: Cell) -> None:
    """Keep them at zero in training, as in a PyTorch layer with `bias=False`."""
    for name, parameter in cell.named_parameters():
        if name.startswith("b"):
            parameter.requires_grad = False
