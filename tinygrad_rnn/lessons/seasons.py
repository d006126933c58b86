"""After how many steps a series repeats itself, judged from its values alone."""

import numpy as np

from tinygrad_rnn.engine.graph import Array

CALENDAR = (4, 5, 7, 12, 24, 48, 52, 96, 144, 168, 288, 365)


def find_season(values: Array) -> int | None:
    """The lag, of 2 to 400, at which the series comes closest to itself again; or None.

    A season shows as a dip in the spread of y[t] − y[t − lag]. A steady trend only shifts those
    differences, so it hides nothing.
    """
    values = values[-20_000:]
    spread = {}
    for lag in range(1, min(400, len(values) // 3) + 1):
        change = values[lag:] - values[:-lag]
        if len(change := change[np.isfinite(change)]) > 1:
            spread[lag] = change.std()
    highest = np.maximum.accumulate(list(spread.values()))
    depth = min(0.8, 0.85 - 2 / np.sqrt(len(values) + 1))  # a short series dips by chance
    dips = {
        lag: s for (lag, s), top in zip(spread.items(), highest, strict=True) if s < depth * top
    }
    if not dips:
        return None
    # Every multiple of a season dips too, and noise decides which of them dips lowest.
    good = [lag for lag in dips if dips[lag] <= 1.15 * min(dips.values()) + 1e-6 * highest[-1]]
    bottom = min((lag for lag in good if lag < 1.5 * good[0]), key=dips.__getitem__)
    return next((lag for lag in CALENDAR if lag in good and abs(lag - bottom) <= lag / 20), bottom)
