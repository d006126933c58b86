"""One cell's weights, laid out as PyTorch has them and as they are here.

PyTorch stacks a cell's gates in two matrices, one for x and one for h, each with a bias. Here each
gate has one matrix on [h, x] and one bias, which is the sum of those two. Its GRU differs twice
more: its z keeps the old state, and since 1 − σ(a) = σ(−a) that flips the signs of z's weights;
and its reset gate scales the candidate's second bias, which therefore stays apart as `b_hn`.
"""

from collections.abc import Mapping

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.nn.cell import Cell
from tinygrad_rnn.nn.cells import GRUCell, LSTMCell, RNNCell

# Each cell's gates are in PyTorch's order. The RNN's one block of rows computes h itself.
GATES: dict[type[Cell], str] = {RNNCell: "h", LSTMCell: "ifgo", GRUCell: "rzn"}
WEIGHTS = ("weight_ih", "weight_hh")
BIASES = ("bias_ih", "bias_hh")


def cell_type_for(W_h: Array) -> type[Cell] | None:
    """The cell whose `weight_hh` has this shape, with one square block for each gate."""
    for cell_type, gates in GATES.items():
        if W_h.ndim == 2 and W_h.size > 0 and len(W_h) == len(gates) * W_h.shape[1]:
            return cell_type
    return None


def to_ours(cell: Cell, theirs: Mapping[str, Array]) -> dict[str, Array]:
    """The cell's state dict, from PyTorch's arrays. Biases that are left out count as zeros."""
    # In a narrower dtype, the sum of the two biases would be rounded.
    W_x, W_h = (theirs[name].astype(np.float64) for name in WEIGHTS)
    b_x, b_h = (theirs.get(name, np.zeros(len(W_h))).astype(np.float64) for name in BIASES)
    if type(cell) is RNNCell:
        return {"W": W_h, "U": W_x, "b": b_x + b_h}
    ours = {}
    for k, gate in enumerate(GATES[type(cell)]):
        rows = slice(k * cell.hidden_size, (k + 1) * cell.hidden_size)
        ours[f"W_{gate}"] = _sign(gate) * np.hstack([W_h[rows], W_x[rows]])
        if gate == "n":
            ours["b_n"] = b_x[rows]
            ours["b_hn"] = b_h[rows]
        else:
            ours[f"b_{gate}"] = _sign(gate) * (b_x[rows] + b_h[rows])
    return ours


def to_theirs(cell: Cell) -> dict[str, Array]:
    """The state dict of the PyTorch cell that computes what this one does."""
    ours = cell.state_dict()
    if type(cell) is RNNCell:
        W_h, W_x, b_x = ours["W"], ours["U"], ours["b"]
    else:
        gates = GATES[type(cell)]
        W = np.concatenate([_sign(gate) * ours[f"W_{gate}"] for gate in gates])
        W_h, W_x = np.split(W, [cell.hidden_size], axis=1)
        b_x = np.concatenate([_sign(gate) * ours[f"b_{gate}"] for gate in gates])
    b_h = np.zeros_like(b_x)
    if "b_hn" in ours:
        b_h[-cell.hidden_size :] = ours["b_hn"]
    return {"weight_ih": W_x.copy(), "weight_hh": W_h.copy(), "bias_ih": b_x, "bias_hh": b_h}


def check_has_counterpart(cell: Cell, owner: str) -> None:
    """Raise unless PyTorch has a cell with the same equations. Errors call the cell `owner`."""
    if type(cell) not in GATES:
        raise ValueError(
            f"PyTorch has no layer for {type(cell).__name__}, the cell of {owner}. Its stacked "
            "gates fit only nn.RNNCell, nn.LSTMCell and nn.GRUCell. Other cells keep their own "
            "names, as in state_dict() and nn.save."
        )
    if isinstance(cell, GRUCell) and not cell.reset_after:
        raise ValueError(
            f"PyTorch's GRU resets after the matrix product and {owner} before it, so no weights "
            "make them agree. Build it with reset_after=True."
        )


def _sign(gate: str) -> int:
    return -1 if gate == "z" else 1
