"""`tg.linalg`: the ops that NumPy keeps in `np.linalg`."""

from tinygrad_rnn.engine.ops.statistics import norm

__all__ = ["norm"]
