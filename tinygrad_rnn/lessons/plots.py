"""A picture of each lesson's result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.lessons import published
from tinygrad_rnn.lessons.decay import Decay, carrying_parts
from tinygrad_rnn.lessons.delay import Delay
from tinygrad_rnn.lessons.forecast import Forecast
from tinygrad_rnn.lessons.memory import Memory
from tinygrad_rnn.lessons.text import Learned
from tinygrad_rnn.tables.time_series import TimeSeries
from tinygrad_rnn.viz.printing import escaped
from tinygrad_rnn.viz.style import STATE_COLOURS, state_colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from matplotlib.typing import HashableList

    from tinygrad_rnn.viz.figures import InlineFigure

PUBLISHED_MARK: dict[str, Any] = {
    "marker": "D",
    "linestyle": "",
    "markerfacecolor": "white",
    "markeredgewidth": 1.5,
}
MAX_LEVEL_LABELS = 15  # Over more bars than this, level labels such as 20/20 would overlap.


def _figure(
    rows: list[HashableList[str]], title: str, credit: bool = False, **options: Any
) -> tuple[InlineFigure, list[Axes]]:
    """A figure with a panel for each name in `rows`. A name that repeats makes a wider panel."""
    # Matplotlib takes longer to import than some lessons take to run, so it waits until now.
    from tinygrad_rnn.viz.figures import InlineFigure

    figure = InlineFigure(figsize=(11, 5 if len(rows) == 1 else 7), layout="constrained")
    figure.suptitle(escaped(title), fontweight="bold")
    if credit:
        figure.supxlabel(f"◇ {published.CREDIT}", fontsize="small", color="0.35")
    axes = list(figure.subplot_mosaic(rows, **options).values())
    for ax in axes:
        ax.set_prop_cycle(color=STATE_COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_axisbelow(True)
        ax.grid(color="0.92")
    return figure, axes


def _band(
    ax: Axes, x: ArrayLike, middle: Array, runs: Array, i: int, name: str, marker: str = ""
) -> Line2D:
    """A line in the i-th colour, and around it the range of the runs."""
    (line,) = ax.plot(x, middle, color=state_colour(i), label=escaped(name), marker=marker)
    if i >= len(STATE_COLOURS):  # The colours have begun to repeat.
        line.set_linestyle("--")
    ax.fill_between(
        x, np.min(runs, 0), np.max(runs, 0), color=state_colour(i), alpha=0.15, linewidth=0
    )
    return line


def plot_decay(results: Sequence[Decay]) -> InlineFigure:
    """A panel for each part of the state that carries a gradient, on one logarithmic scale."""
    names = list(dict.fromkeys(name for r in results for name in carrying_parts(r.curves)))
    title = "The gradient that reaches each step: the mean, and the range over networks"
    figure, axes = _figure([[*names]], title, any(r.published for r in results), sharey=True)
    panels = dict(zip(names, axes, strict=True))
    legend_lines = []
    for i, result in enumerate(results):
        for name in carrying_parts(result.curves):
            runs = result.curves[name]
            steps = np.arange(runs.shape[1]) + 1
            line = _band(panels[name], steps, runs.mean(0), runs, i, result.variant)
        legend_lines.append(line)
        if result.published:
            panels[result.state].plot(1, result.published, color=state_colour(i), **PUBLISHED_MARK)
    for name, ax in panels.items():
        ax.set(yscale="log", xlabel="step t", title=escaped(f"‖∂E/∂{name}‖"))
    axes[0].set(xlabel="step t (the loss is at the last)", ylabel="at step t, over the last step's")
    figure.legend(handles=legend_lines, loc="outside right center")
    return figure


def plot_memory(results: Sequence[Memory]) -> InlineFigure:
    """Bars of the share of starts that learned, with their confidence intervals."""
    variants = list(dict.fromkeys(result.variant for result in results))
    gaps = list(dict.fromkeys(result.gap for result in results))
    title = "Starts that learned to remember the first symbol, with 95% confidence intervals"
    figure, (ax,) = _figure([["bars"]], title, any(r.published is not None for r in results))
    width = 0.8 / len(variants)
    is_crowded = len(results) > MAX_LEVEL_LABELS
    for result in results:
        i, share = variants.index(result.variant), result.learned / result.starts
        x = gaps.index(result.gap) + (i + 0.5) * width - 0.4
        name = escaped(result.variant) if result.gap == gaps[0] else None
        ax.bar(x, share, 0.9 * width, color=state_colour(i), label=name)
        ax.plot([x, x], result.interval, color="0.2", marker="_", linewidth=1)
        count = f"{result.learned}/{result.starts}"
        ax.text(
            x, 1.04, count, ha="center", color=state_colour(i), rotation=90 if is_crowded else 0
        )
        if result.published is not None:
            ax.plot(
                x + width / 4,
                result.published / published.MEMORY_STARTS,
                color="0.2",
                **PUBLISHED_MARK,
            )
    ax.set_xticks(range(len(gaps)), [f"gap {gap}" for gap in gaps])
    ax.set_ylim(-0.04, 1.18 if is_crowded else 1.1)
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.grid(False, axis="x")
    figure.legend(loc="outside right center")
    return figure


def plot_delay(results: Sequence[Delay], signal: Array) -> InlineFigure:
    """Accuracy against the delay for each rate, beside the signal that gets that far back."""
    published_accuracy = {result.delay: result.published for result in results if result.published}
    title = f"How far back {results[0].variant} learns to look"
    figure, (left, right) = _figure([["left", "right"]], title, bool(published_accuracy))
    for i, lr in enumerate(dict.fromkeys(result.lr for result in results)):
        line = sorted((r for r in results if r.lr == lr), key=lambda r: r.delay)
        runs = np.array([result.accuracies for result in line]).T
        _band(left, [r.delay for r in line], runs.mean(0), runs, i, f"rate {lr:g}", marker="o")
    left.axhline(0.5, color="0.5", linestyle=":", label="chance")
    left.set(title="Accuracy after training: mean and range", xlabel="delay", ylim=(0.4, 1.03))
    left.locator_params("x", integer=True)
    left.yaxis.set_major_formatter("{x:.0%}")
    left.legend()
    _band(right, range(signal.shape[1]), np.median(signal, 0), signal, 0, "")
    right.set(title="Signal before training: median and range", xlabel="steps back", yscale="log")
    if published_accuracy:
        for ax, figures in ((left, published_accuracy), (right, published.DELAY_SIGNAL)):
            ax.plot(list(figures), list(figures.values()), color="0.2", **PUBLISHED_MARK)
    return figure


def plot_forecast(series: TimeSeries, result: Forecast) -> InlineFigure:
    """The whole series, its end up close, and the errors."""
    title = f"{series.name}, predicted one step ahead"
    figure, (whole, close, bars) = _figure(
        [["whole", "whole", "whole"], ["close", "close", "bars"]], title
    )
    predicted = np.full(len(series.values), np.nan)
    predicted[result.tested] = result.predictions
    end = result.last_known + 1

    def time_of_row(row: float, tick: float) -> str:
        return escaped(series.labels[int(row)]) if 0 <= row < len(series.labels) else ""

    for ax, first in ((whole, 0), (close, max(result.tested[0], end - 100))):
        rows = np.arange(first, end)
        ax.plot(rows, series.values[rows], color="0.55", linewidth=1, label="actual")
        ax.plot(
            rows,
            predicted[rows],
            linewidth=1 if ax is whole else 1.6,
            label=escaped(result.variant),
        )
        ax.locator_params("x", nbins=6 if ax is whole else 4, integer=True)
        if series.labels:
            ax.xaxis.set_major_formatter(time_of_row)
    whole.axvspan(result.tested[0], end, color="0.95", zorder=0, label="held out")
    whole.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    close.plot(end, result.next, "o", color=state_colour(1))
    close.set_title(f"The end, and the next value: {result.next:.5g}")
    names = {"last": "last value", "seasonal": f"{result.season} back", "model": result.variant}
    heights = [result.rmse[key] for key in names]
    drawn = bars.bar(
        [escaped(n) for n in names.values()], heights, color=["0.7", "0.7", state_colour(0)]
    )
    bars.bar_label(drawn, fmt="%.4g")
    bars.set_title("RMSE on the held-out part")
    bars.margins(y=0.12)
    bars.grid(False, axis="x")
    return figure


def plot_text(results: Sequence[Learned]) -> InlineFigure:
    """Learning curves, the gradient's reach, and a passage shaded by it."""
    figure, (curves, reach, passage) = _figure(
        [["curves", "reach"], ["passage", "passage"]],
        "Predicting the next character",
        height_ratios=[3, 1],
    )
    for i, result in enumerate(results):
        blocks = np.array_split(result.losses, min(100, len(result.losses)))
        x = result.updates - len(result.losses) + np.cumsum([len(block) for block in blocks])
        curves.plot(
            x, [block.mean() for block in blocks], color=state_colour(i), label=result.variant
        )
        curves.plot(x[-1], result.held_out, "o", color=state_colour(i))
        reach.plot(result.reach, color=state_colour(i), label=result.variant)
    curves.set(title="Training loss (lines) and held-out loss (dots)", xlabel="updates")
    curves.set_ylabel("nats per character")
    curves.legend()
    reach.set(
        title="Gradient at each character read: median", xlabel="characters back", yscale="log"
    )

    shown = results[0].passage[-71:].replace("\n", "¶")
    shades = np.log10(np.maximum([r.passage_signal[-70:] for r in results], 1e-3))
    image = passage.imshow(shades, cmap="Oranges", vmin=-3, vmax=0, aspect="auto")
    passage.set_xticks(range(len(shown) - 1), [escaped(c) for c in shown[:-1]], family="monospace")
    passage.set_yticks(range(len(results)), [result.variant for result in results])
    passage.set_title(escaped(f"One passage: where the gradient of predicting “{shown[-1]}” goes"))
    passage.tick_params(length=0)
    passage.grid(False)
    figure.colorbar(image, ticks=[-3, -2, -1, 0], pad=0.01, format=lambda x, _: f"{10.0**x:.1%}")
    return figure
