"""Ways to see a recorded graph."""

from tinygrad_rnn.viz.timelines import timeline

__all__ = ["timeline"]
