"""See how gradients flow through recurrent networks: `import tinygrad_rnn as tg`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tinygrad_rnn import linalg
from tinygrad_rnn.engine.details import other_spellings as _other_spellings
from tinygrad_rnn.engine.loops import scan
from tinygrad_rnn.engine.modes import no_grad, step
from tinygrad_rnn.engine.ops.contraction import einsum
from tinygrad_rnn.engine.ops.elementwise import (
    abs,
    clip,
    cos,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    relu,
    sin,
    sqrt,
    where,
)
from tinygrad_rnn.engine.ops.essentials import (
    concat,
    hadamard,
    matmul,
    sigmoid,
    softmax,
    tanh,
)
from tinygrad_rnn.engine.ops.joining import hstack, pad, vstack
from tinygrad_rnn.engine.ops.log_space import log_sigmoid, logaddexp, logsumexp, softplus
from tinygrad_rnn.engine.ops.logic import argmax, random_like, sign
from tinygrad_rnn.engine.ops.losses import mse_loss
from tinygrad_rnn.engine.ops.products import linear, outer
from tinygrad_rnn.engine.ops.rearranging import flip, repeat, roll, take_along_axis, tile
from tinygrad_rnn.engine.ops.reductions import log_softmax, max, mean, min, sum
from tinygrad_rnn.engine.ops.row_losses import cross_entropy
from tinygrad_rnn.engine.ops.shapes import broadcast_to, reshape, split, stack, transpose
from tinygrad_rnn.engine.ops.statistics import cumsum, std, var
from tinygrad_rnn.engine.primitive import primitive
from tinygrad_rnn.engine.tensor import Parameter, Tensor
from tinygrad_rnn.engine.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp

if TYPE_CHECKING:
    import tinygrad_rnn.testing as testing
    from tinygrad_rnn import nn, optim
    from tinygrad_rnn.compiler import jit, source
    from tinygrad_rnn.viz import TrainingLog, diagnose, draw, explain, explore, timeline

__version__ = "0.2.0"

# fmt: off
__all__ = [
    "Tensor", "Parameter", "no_grad", "step", "scan", "primitive",
    "abs", "clip", "cos", "exp", "hadamard", "log", "maximum", "minimum", "relu", "sigmoid", "sign",
    "sin", "sqrt", "tanh", "where", "argmax", "random_like", "linear", "matmul", "outer",
    "log_softmax", "max", "mean", "min", "softmax", "sum",
    "broadcast_to", "concat", "reshape", "split", "stack", "transpose", "cross_entropy", "mse_loss",
    "expm1", "log1p", "softplus", "log_sigmoid", "logaddexp", "logsumexp", "einsum",
    "cumsum", "var", "std", "linalg", "take_along_axis", "flip", "roll", "tile", "repeat",
    "pad", "hstack", "vstack",
    "grad", "hessian", "jacobian", "jvp", "value_and_grad", "vjp",
    "nn", "optim", "testing", "jit", "source", "diagnose", "draw", "explain", "explore", "timeline",
    "TrainingLog",
]
# fmt: on


def __getattr__(name: str) -> Any:
    """Load the other rooms on first use, so that importing costs little more than NumPy."""
    if name not in __all__:
        _other_spellings.refuse_function(name)
    if name in ("nn", "optim", "testing"):
        return import_module(f"{__name__}.{name}")
    room = "compiler" if name in ("jit", "source") else "viz"
    return getattr(import_module(f"{__name__}.{room}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
