"""How much of the gradient reaches each earlier step, before any training.

The signal at step t is ‖∂E/∂hₜ‖ / ‖∂E/∂h_T‖, where E is the loss and T is the last step. Here h is
the first part of the state that carries a gradient between steps. That is usually the output, but
the output of a state-space cell is only read off its state, and no later step reads it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops.essentials import cross_entropy
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.lessons import published
from tinygrad_rnn.lessons.limits import MAX_HIDDEN, MAX_STEPS, check_range
from tinygrad_rnn.lessons.networks import Classifier
from tinygrad_rnn.lessons.starts import Progress, generators, silent
from tinygrad_rnn.lessons.tasks import FirstSymbol, Task
from tinygrad_rnn.lessons.variants import VARIANTS, cell_maker, check_variants, label
from tinygrad_rnn.viz.rounding import significant_gradients

MAX_SEQUENCES = 10_000
MAX_BATCH_STATE = 200_000  # This bounds batch × steps × state size, and with it the memory in use.


@dataclass
class Decay:
    variant: str
    signal: float  # at step 1, the mean over networks and sequences
    signals: list[float]  # the same for each network
    published: float | None  # only at the published sizes
    curves: dict[str, Array]  # for each part of the state, (networks, steps), ending in 1
    state: str = "h"  # the part of the state at which `signal` is measured


def decay(
    variants: Sequence[str] = VARIANTS,
    *,
    steps: int = 60,
    hidden: int = 16,
    starts: int = 5,
    sequences: int = 20,
    seed: int = 0,
    progress: Progress = silent,
) -> list[Decay]:
    """Backpropagate the memory task's loss through `starts` untrained networks of each variant."""
    check_variants(variants)
    check_range("steps", steps, 2, MAX_STEPS)
    check_range("hidden", hidden, 1, MAX_HIDDEN)
    check_range("sequences", sequences, 1, MAX_SEQUENCES)
    results: list[Decay] = []
    for variant in variants:
        runs = []
        for rng in generators(seed, starts):
            runs.append(signal_curves(variant, FirstSymbol(steps), hidden, sequences, rng))
            progress(len(results) * starts + len(runs), len(variants) * starts)
        curves = curves_by_part(runs)
        state = carrying_parts(curves)[0]
        signals = curves[state][:, 0]
        name = label(variant)
        figure = published.DECAY.get(name) if (steps, hidden) == (60, 16) else None
        results.append(Decay(name, float(signals.mean()), signals.tolist(), figure, curves, state))
    return results


def curves_by_part(runs: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """The curves of several networks, as one array (networks, steps) for each part of the state."""
    return {part: np.array([run[part] for run in runs]) for part in runs[0]}


def carrying_parts(curves: dict[str, Array]) -> list[str]:
    """The parts that get a gradient before the last step or, if there is none, the output."""
    carrying = [part for part, runs in curves.items() if runs[:, :-1].any()]
    return carrying or list(curves)[:1]


def signal_curves(
    variant: str, task: Task, hidden: int, sequences: int, rng: np.random.Generator
) -> dict[str, Array]:
    """For each part of one new network's state, the mean signal at every step."""
    network = Classifier(cell_maker(variant), task.inputs, hidden, rng)
    inputs, answers = task.draw(sequences, rng)
    size = _batch_size(network, task)
    if size is None:
        signals = [_signals(network, x, y) for x, y in zip(inputs, answers, strict=True)]
    else:
        # The sequences in a batch do not affect each other, so each gets its own gradient.
        signals = [
            _signals(network, inputs[i : i + size].swapaxes(0, 1), answers[i : i + size])
            for i in range(0, sequences, size)
        ]
    means = np.concatenate(signals, axis=-1).mean(axis=-1)
    names = list(network.cell.state_names)
    names += [f"state {i + 1}" for i in range(len(names), len(means))]
    return dict(zip(names, means, strict=False))


def _batch_size(network: Classifier, task: Task) -> int | None:
    """How many sequences to read at once, or None if a part of the state has no row for each."""
    if not network.shapes.takes_batch:
        return None
    for count in (2, 3):  # One count could match another axis by chance, but two cannot.
        parts = network.states(np.ones((2, count, task.inputs)))[-1]
        if any(part.shape[:1] != (count,) for part in parts):
            return None
    state_size = max(part.size // len(part) for part in parts)
    return max(1, MAX_BATCH_STATE // (task.steps * state_size))


def _signals(network: Classifier, inputs: Array, answers: Array) -> Array:
    """The signals of one sequence or one batch, as (parts of the state, steps, sequences)."""
    states = network.states(inputs)
    loss = cross_entropy(network.answer(states[-1][0], answers.shape), answers)
    # Where paths cancel exactly, as at a stabiliser, the rounding error would pass for a signal.
    tensors = [part for state in states for part in state]
    gradients = significant_gradients(loss, tensors)
    for tensor in tensors:
        tensor.grad = gradients.get(tensor)
    return np.array([relative_norms(part, answers.size) for part in zip(*states, strict=True)])


def relative_norms(tensors: Sequence[Tensor], sequences: int) -> Array:
    """(steps, sequences): each gradient's norm, divided by the latest one that is not zero."""
    grads = np.array([np.zeros(t.shape) if t.grad is None else t.grad for t in tensors], float)
    # hypot avoids squaring, which would round a vanished gradient to 0.
    norms = np.hypot.reduce(np.abs(grads).reshape(len(tensors), sequences, -1), axis=-1)
    latest_step = len(norms) - 1 - np.argmax(norms[::-1] > 0, axis=0)
    latest_norm = norms[latest_step, np.arange(sequences)]
    return np.asarray(norms / np.where(latest_norm > 0, latest_norm, 1))
