"""Modules, cells and layers, all composed of the engine's ops."""

from tinygrad_rnn.engine.tensor import Parameter
from tinygrad_rnn.nn import init
from tinygrad_rnn.nn.cell import Cell
from tinygrad_rnn.nn.cells import GRUCell, LSTMCell, RNNCell
from tinygrad_rnn.nn.layers import Linear
from tinygrad_rnn.nn.module import Module

__all__ = ["Cell", "GRUCell", "LSTMCell", "Linear", "Module", "Parameter", "RNNCell", "init"]
