"""A training log as a Matplotlib figure."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.viz.figures import InlineFigure, label_as_powers, powers_of_ten
from tinygrad_rnn.viz.printing import escaped
from tinygrad_rnn.viz.series import VANISHED
from tinygrad_rnn.viz.style import GREY, INK, state_colour

if TYPE_CHECKING:
    from tinygrad_rnn.viz.training_log import TrainingLog

# The colours span these powers of ten in every figure, so that two runs can be compared.
DARKEST, BRIGHTEST = -4, 1
COLOURS = "magma"
MAX_MARKED_ENTRIES = 20  # The curves of a longer log have no dot at each entry.


def plot_training(log: TrainingLog, title: str) -> InlineFigure:
    """Panels with the update along their common axis: two of curves, and a map for each state."""
    # The map of a state that gets no gradient would look like that of one that has vanished.
    mapped = [name for name in log.states if _gets_gradient(log, name)] or log.states
    panel_count = 2 + len(mapped)
    figure = InlineFigure(figsize=(9, 0.6 + 1.7 * panel_count), layout="constrained")
    loss_axes, signal_axes, *maps = figure.subplots(panel_count, sharex=True)
    if title:
        figure.suptitle(escaped(title), fontweight="bold")
    marker = "o" if len(log.updates) <= MAX_MARKED_ENTRIES else ""

    loss_axes.plot(log.updates, log.losses, color=INK, marker=marker)
    loss_axes.set_title("The loss", loc="left")
    loss_axes.set_ylabel("loss")
    loss_axes.axhline(0, color=GREY, linewidth=0.8)
    loss_axes.grid(alpha=0.3)
    _far_signals(signal_axes, log, marker)

    for axes, name in zip(maps, mapped, strict=True):
        _signal_map(axes, log.updates, log.signal(name))
        axes.set_title(f"The signal of {escaped(name)} at every step", loc="left")
    bar = figure.colorbar(
        maps[0].images[0],
        ax=maps,
        extend="both",
        aspect=12 * len(maps),
        pad=0.02,
        label="of the last step's",
    )
    label_as_powers(bar.ax.yaxis)
    maps[-1].set_xlabel("update")
    maps[-1].xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    return figure


def _gets_gradient(log: TrainingLog, name: str) -> bool:
    return bool(log.signal(name).any())


def _far_signals(axes: Axes, log: TrainingLog, marker: str) -> None:
    lines, labels = [], []
    for number, name in enumerate(log.states):
        powers = powers_of_ten(log.far_signal(name))
        lines += axes.plot(log.updates, powers, color=state_colour(number), marker=marker)
        labels.append(name if _gets_gradient(log, name) else f"{name} gets no gradient")
    lines.append(axes.axhline(np.log10(VANISHED), color=GREY, linewidth=0.8, linestyle="--"))
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, -2.5), max(high, 0.1))
    label_as_powers(axes.yaxis)
    axes.set_title("The signal that reaches the first step", loc="left")
    axes.set_ylabel("of the last step's")
    axes.grid(alpha=0.3)
    axes.legend(lines, [*map(escaped, labels), f"{VANISHED:.0%}"], ncols=4, fontsize="small")


def _signal_map(axes: Axes, updates: Array, signal: Array) -> None:
    """A column for each entry, which reaches halfway to its neighbours, and a row for each step."""
    middles = (updates[1:] + updates[:-1]) / 2
    column_edges = np.concatenate([[updates[0] - 0.5], middles, [updates[-1] + 0.5]])
    step_count = signal.shape[1]
    row_edges = np.arange(step_count + 1) + 0.5
    # A signal of 0 has no logarithm, so it is drawn as a very small one.
    powers = np.log10(np.clip(signal, 1e-300, 1e300))
    axes.pcolorfast(column_edges, row_edges, powers.T, cmap=COLOURS, vmin=DARKEST, vmax=BRIGHTEST)
    axes.set_yticks(np.unique(np.linspace(1, step_count, 4).round()))
    axes.set_ylabel("step")
