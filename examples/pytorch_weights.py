"""Move an LSTM's weights to PyTorch, train them there, and bring them back. Needs PyTorch."""

import numpy as np
import torch

from tinygrad_rnn import nn

x = np.random.default_rng(0).normal(size=(5, 2, 3))


def compare(when, ours, theirs):
    difference = np.abs(ours(x)[0].data - theirs(torch.tensor(x))[0].detach().numpy()).max()
    print(f"{when}, the outputs differ by at most {difference:.0e}")
    assert difference < 1e-10


ours = nn.LSTM(3, 4, num_layers=2, bidirectional=True, rng=0)
theirs = torch.nn.LSTM(3, 4, num_layers=2, bidirectional=True, dtype=torch.float64)
theirs.load_state_dict({name: torch.tensor(array) for name, array in nn.to_torch(ours).items()})
compare("In PyTorch", ours, theirs)

optimizer = torch.optim.SGD(theirs.parameters(), lr=0.1)
theirs(torch.tensor(x))[0].square().sum().backward()
optimizer.step()

compare("Back after an update", nn.from_torch(theirs.state_dict()), theirs)
