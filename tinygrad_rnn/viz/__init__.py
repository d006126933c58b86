"""Ways to see a recorded graph. None of them knows a particular cell.

unrolling   finds the steps, layers and states; `naming` and `gradients` serve all that follow
timelines   `timeline`, with `plots`
drawing     `draw`: folding → scene → layout → graph_picture (or steps_picture) → rendering
chain_rule  each move of the two passes in words, for `explanation` and `explorer` (with page/)
diagnosis   `diagnose`
"""

from tinygrad_rnn.viz.diagnosis import diagnose
from tinygrad_rnn.viz.drawing import draw
from tinygrad_rnn.viz.explanation import explain
from tinygrad_rnn.viz.explorer import explore
from tinygrad_rnn.viz.timelines import timeline

__all__ = ["diagnose", "draw", "explain", "explore", "timeline"]
