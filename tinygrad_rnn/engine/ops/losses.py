"""The squared error, and the handling of class numbers for `cross_entropy`."""

import numpy as np

from tinygrad_rnn.engine.details.messages import describe
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.elementwise import astype, maximum, where
from tinygrad_rnn.engine.ops.logic import require
from tinygrad_rnn.engine.ops.reductions import mean
from tinygrad_rnn.engine.primitive import primitive


def mse_loss(prediction: Value, target: Value) -> Value:
    """The mean of (prediction − target)².

    >>> tg.mse_loss(tg.Tensor([1.0, 2.0]), [1.0, 4.0]).item()
    2.0
    """
    if np.shape(prediction) != np.shape(target):
        raise ValueError(
            f"mse_loss of {describe(prediction)} and {describe(target)}: the shapes "
            f"{np.shape(prediction)} and {np.shape(target)} differ, and broadcasting would compare "
            "every prediction with every target. Reshape one of them."
        )
    error = np.subtract(prediction, target)
    return mean(error * error)


def check_targets(logits: Value, targets: Value, ignore_index: int | None) -> None:
    """There must be one class number for each row of logits."""
    if not hasattr(targets, "dtype"):
        targets = np.asarray(targets)
    if targets.dtype.kind not in "iu":
        raise TypeError(
            f"targets must be whole class numbers, not {targets.dtype}. Convert them with "
            "astype(int), or one-hot rows with argmax(axis=-1)"
        )
    if not logits.shape or targets.shape != logits.shape[:-1]:
        raise ValueError(f"classes go on the last axis, so targets must be {logits.shape[:-1]}")
    classes = logits.shape[-1]
    allowed = (targets >= 0) & (targets < classes)
    if ignore_index is not None:
        allowed = allowed | (targets == ignore_index)
    require(
        allowed,
        targets,
        message=f"class {{}} is outside 0 to {classes - 1}. To skip padding, pass ignore_index",
    )


def counted_rows(logits: Value, targets: Value, ignore_index: int | None) -> Value:
    """How many targets are not ignored, but at least 1."""
    if ignore_index is None:
        return np.size(targets) or 1
    return maximum(astype(np.sum(targets != ignore_index), dtype=logits.dtype), 1)


# A one-hot vector has a number for every class, and all but one are 0. With many classes that is
# wasteful, so the next functions reach each row's target by indexing instead.


def at_targets(x: Value, targets: Value, ignore_index: int | None) -> Value:
    """Each row's element at its target, or 0 where the target is ignored."""
    rows = x.reshape(np.size(targets), x.shape[-1])
    classes = np.reshape(_as_classes(targets, ignore_index), len(rows))
    picked = rows[np.arange(len(rows)), classes].reshape(np.shape(targets))
    return picked if ignore_index is None else where(targets != ignore_index, picked, 0)


def prediction_error(probabilities: Value, targets: Value, ignore_index: int | None) -> Value:
    """probabilities − one_hot(targets), with zeros in the rows whose target is ignored."""
    error = minus_one_hot(probabilities, _as_classes(targets, ignore_index))
    if ignore_index is None:
        return error
    return where(np.expand_dims(targets, -1) != ignore_index, error, 0)


@primitive(lambda g, y, x, classes: g, None)
def minus_one_hot(x: Value, classes: Value) -> Value:
    """`x`, with 1 taken from each row at its class."""
    result = np.array(x, order="C")
    rows = result.reshape(np.size(classes), x.shape[-1])  # This is a view of the result.
    rows[np.arange(len(rows)), np.ravel(classes)] -= 1
    return result


def _as_classes(targets: Value, ignore_index: int | None) -> Value:
    """Targets that can index a row. An ignored one may be any number, so it becomes class 0."""
    return targets if ignore_index is None else where(targets != ignore_index, targets, 0)
