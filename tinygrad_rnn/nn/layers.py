"""Layers without memory."""

from typing import Any

import numpy as np

from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.products import linear
from tinygrad_rnn.engine.tensor import Parameter, Tensor, as_tensor
from tinygrad_rnn.nn.init import Seed, glorot
from tinygrad_rnn.nn.module import Module, check_sizes


class Linear(Module):
    """y = weight · x + bias, on the last axis of `x`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        rng: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        check_sizes(self, in_features=in_features, out_features=out_features)
        self.weight = Parameter(glorot(out_features, in_features, rng), dtype=dtype)
        self.bias = Parameter(np.zeros(out_features), dtype=dtype) if bias else None

    def forward(self, x: Value) -> Tensor:
        return linear(as_tensor(x, self.weight.dtype), self.weight, self.bias)
