"""Backpropagation through two steps of an RNN, by the engine and then by hand.

The numbers are a worked example from Matěj Žalmánek's series Základy AI.
"""

import numpy as np

import tinygrad_rnn as tg
from tinygrad_rnn import nn

cell = nn.RNNCell(1, 2)  # h = tanh(W h + U x + b)
cell.W.data = [[0.5, -0.3], [0.2, 0.4]]
cell.U.data = [[0.8], [-0.5]]
cell.b.data = [0.0, 0.1]
V = np.array([[1.0, -1.0], [-1.0, 1.0]])

h1 = cell([1.0])
h2 = cell([0.0], h1)
loss = tg.cross_entropy(V @ h2, 0)
loss.backward()

# By hand: start from softmax minus the one-hot target, then take each step back.
W = cell.W.data
d_h2 = V.T @ (tg.softmax(V @ h2.data) - [1, 0])
delta2 = (1 - h2.data**2) * d_h2
d_h1 = W.T @ delta2
delta1 = (1 - h1.data**2) * d_h1

print(f"h1 = {h1.data}, h2 = {h2.data}, loss = {loss:.6f}")
for name, tensor, by_hand in [
    ("h2", h2, d_h2),
    ("h1", h1, d_h1),
    ("W", cell.W, np.outer(delta2, h1.data)),  # step 1 adds nothing, because h0 = 0
    ("U", cell.U, np.outer(delta1, [1.0])),  # step 2 adds nothing, because x2 = 0
    ("b", cell.b, delta1 + delta2),
]:
    assert np.allclose(tensor.grad, by_hand)
    print(f"dE/d{name:2} = {tensor.grad.round(6).tolist()}, and the same by hand")

print(f"One step back leaves {np.linalg.norm(d_h1) / np.linalg.norm(d_h2):.1%} of the signal.")
