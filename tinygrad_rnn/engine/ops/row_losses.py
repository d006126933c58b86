"""Cross-entropy for each row by itself, and `tg.cross_entropy`, which chooses a reduction.

The op in `essentials` is the mean over the rows. Its comment derives the rule.
"""

from typing import Literal

from tinygrad_rnn.engine.details.binding import lists_as_arrays
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops import essentials
from tinygrad_rnn.engine.ops.losses import at_targets, check_targets, prediction_error
from tinygrad_rnn.engine.ops.reductions import log_softmax, sum
from tinygrad_rnn.engine.primitive import primitive


def cross_entropy(
    logits: Value,
    targets: Value,
    ignore_index: int | None = None,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Value:
    """−log softmax(logits)[target], with the classes on the last axis.

    The result is the mean over the rows, their sum or, for "none", one loss for each target.
    Targets equal to `ignore_index`, such as padding, count for nothing.

    >>> print(f"{tg.cross_entropy(np.zeros((2, 4)), [0, 3]):.4f}")  # A blind guess costs log 4.
    1.3863
    >>> tg.cross_entropy(np.zeros((2, 4)), [0, -1], ignore_index=-1, reduction="none").round(4)
    array([1.3863, 0.    ])
    """
    if reduction == "mean":
        return essentials.cross_entropy(logits, targets, ignore_index=ignore_index)
    if reduction not in ("sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    logits, targets = lists_as_arrays((logits, targets))
    check_targets(logits, targets, ignore_index)  # Out here, `tg.jit` never drops the check.
    losses = row_cross_entropy(logits, targets, ignore_index=ignore_index)
    return sum(losses) if reduction == "sum" else losses


def _row_rule(g: Value, y: Value, logits: Value, targets: Value, ignore_index: int | None) -> Value:
    return g[..., None] * prediction_error(essentials.softmax(logits), targets, ignore_index)


@primitive(_row_rule, None, needs_floats=True)
def row_cross_entropy(logits: Value, targets: Value, *, ignore_index: int | None) -> Value:
    return 0 - at_targets(log_softmax(logits), targets, ignore_index)  # Unlike −0, this is 0.
