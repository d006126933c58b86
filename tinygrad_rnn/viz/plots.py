"""Timelines as a Matplotlib figure."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tinygrad_rnn.files import FilePath, write_whole
from tinygrad_rnn.formulas import printable
from tinygrad_rnn.viz.style import GREY, state_colour

if TYPE_CHECKING:
    from tinygrad_rnn.viz.timelines import Series, Timeline


class InlineFigure(Figure):
    """Shows in Jupyter without pyplot, which would keep every figure alive."""

    def encoded(self, kind: str) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format=kind, dpi=130)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encoded("png")


def plot_timelines(timelines: Sequence[tuple[str, Timeline]], path: FilePath | None) -> Figure:
    gates = [(label, gate) for label, timeline in timelines for gate in timeline.gates]
    figure = InlineFigure(figsize=(9, 3.8 + 0.9 * len(gates)), layout="constrained")
    grid = figure.subplots(
        1 + len(gates), sharex=True, squeeze=False, height_ratios=[3.6] + [0.8] * len(gates)
    )
    curves, *maps = grid[:, 0]
    _decay_curves(curves, timelines)
    for axes, (label, gate) in zip(maps, gates, strict=True):
        _heat_map(axes, _titled(label, gate), gate)
    if maps:
        figure.colorbar(maps[0].images[0], ax=maps, label="0 shut, 1 open", aspect=8 * len(maps))
    grid[-1, 0].set_xlabel("step")
    curves.xaxis.set_major_locator(MaxNLocator(integer=True))
    if path is not None:
        write_whole(path, figure.encoded(Path(path).suffix[1:] or "png"))
    return figure


def _titled(label: str, series: Series) -> str:
    """With its dollar signs escaped: a user's name is not mathtext."""
    return printable(f"{label}: {series.name}" if label else series.name).replace("$", r"\$")


def _decay_curves(axes: Axes, timelines: Sequence[tuple[str, Timeline]]) -> None:
    """The exponent is plotted, because a log axis overflows on the way from 1e-300 to 1e300."""
    lines, labels = [], []
    for number, (label, timeline) in enumerate(timelines):
        for place, series in enumerate(timeline.states or timeline.values()):
            colour = state_colour(number if len(timelines) > 1 else place)
            dashes = ("-", "--", ":", "-.")[place % 4 if len(timelines) > 1 else 0]
            marker = "o" if len(series.steps) <= 20 else ""
            shown = np.where(np.isfinite(series.decay) & (series.decay > 0), series.decay, np.nan)
            lines += axes.plot(series.steps, np.log10(shown), dashes + marker, color=colour)
            rate = f", ×{series.rate:.3g} per step" if np.isfinite(series.rate) else ""
            labels += [_titled(label, series) + rate]
    axes.axhline(0, color=GREY, linewidth=0.8)
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, -1.05), max(high, 0.1))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(lambda power, _: f"1e{power:.0f}" if round(power) else "1")
    axes.set(title="How much of the signal reaches each step", ylabel="‖gradient‖ / last step's")
    axes.grid(alpha=0.3)
    axes.legend(lines, labels)


def _heat_map(axes: Axes, title: str, gate: Series) -> None:
    """A row for each unit, averaged over the batch."""
    values = [np.atleast_1d(x._value) for x in gate.tensors]
    by_unit = np.transpose([value.reshape(-1, value.shape[-1]).mean(axis=0) for value in values])
    extent = (gate.steps[0] - 0.5, gate.steps[-1] + 0.5, len(by_unit), 0)
    axes.imshow(by_unit, aspect="auto", vmin=0, vmax=1, extent=extent, interpolation="nearest")
    axes.set_ylabel(title, rotation=0, ha="right", va="center")
    axes.set_yticks([])
