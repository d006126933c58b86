"""A two-layer LSTM with a linear head, laid out as in PyTorch, and a plain training loop."""

import numpy as np

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim

rng = np.random.default_rng(0)


class Regressor(nn.Module):
    def __init__(self):
        self.lstm = nn.LSTM(10, 32, num_layers=2, batch_first=True, rng=rng)
        self.head = nn.Linear(32, 1, rng=rng)

    def forward(self, x):  # (batch, 20, 10)
        _, (h_n, _) = self.lstm(x)
        return self.head(h_n[-1])  # the top layer's last state → (batch, 1)


def batch(size):
    """The answer is the first feature's mean over time; the other nine are noise."""
    x = rng.normal(size=(size, 20, 10))
    return x, x[:, :, :1].mean(axis=1)


model = Regressor()
optimizer = optim.Adam(model.parameters(), lr=0.01)
for update in range(1, 81):
    x, y = batch(16)
    loss = tg.mse_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optim.clip_grad_norm(model.parameters(), 5)
    optimizer.step()
    if update % 20 == 0:
        print(f"update {update}: loss {loss:.4f}")

x, y = batch(200)
with tg.no_grad():
    explained = 1 - tg.mse_loss(model(x), y).item() / y.var()
print(f"On new sequences it explains {explained:.0%} of the variance.")
