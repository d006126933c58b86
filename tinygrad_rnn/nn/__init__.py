"""Modules, cells and layers, all composed of the engine's ops.

Read cells.py first, for the equations. Then cell.py makes one step of them, recurrent.py unrolls
the steps, and module.py keeps track of the parameters. members.py, assignments.py and unlisted.py
serve module.py: they find parameters, and refuse whatever would lose one.
"""

from tinygrad_rnn.engine.tensor import Parameter
from tinygrad_rnn.nn import init
from tinygrad_rnn.nn.cell import Cell
from tinygrad_rnn.nn.cells import GRUCell, LSTMCell, RNNCell
from tinygrad_rnn.nn.layers import Dropout, Embedding, LayerNorm, Linear, Sequential
from tinygrad_rnn.nn.module import Module
from tinygrad_rnn.nn.pytorch import from_torch, load_torch, to_torch
from tinygrad_rnn.nn.recurrent import GRU, LSTM, RNN, Recurrent
from tinygrad_rnn.nn.states import detach
from tinygrad_rnn.nn.weight_files import load, read_metadata, save

# fmt: off
__all__ = [
    "Module", "Parameter", "init",
    "Cell", "RNNCell", "LSTMCell", "GRUCell", "Recurrent", "RNN", "LSTM", "GRU", "detach",
    "Linear", "Embedding", "Dropout", "LayerNorm", "Sequential",
    "save", "load", "read_metadata", "load_torch", "from_torch", "to_torch",
]
# fmt: on
