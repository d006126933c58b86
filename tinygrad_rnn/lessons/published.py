"""The figures that the lessons set out to repeat. They are shown beside ours, never as ours."""

CREDIT = "Published: Matěj Žalmánek, Základy AI, parts 65 and 66 (2026)."

# ‖∂E/∂h₁‖ / ‖∂E/∂h₆₀‖ in untrained networks of 16 units.
DECAY = {"rnn": 2.9e-3, "lstm-1": 1.6e-3, "lstm-3": 0.48, "gru": 3e-9}

# How many of three starts learned each gap.
MEMORY_STARTS = 3
MEMORY = {
    "rnn": {10: 3, 30: 1, 60: 3},
    "lstm-1": {10: 3, 30: 0, 60: 0},
    "lstm-3": {10: 3, 30: 3, 60: 0},
    "gru": {10: 3, 30: 0, 60: 0},
}

# An RNN's accuracy by delay (perfect up to 4, chance from 6), and its signal by steps back.
DELAY = dict.fromkeys(range(1, 5), 1.0) | {5: 0.73} | dict.fromkeys(range(6, 30), 0.5)
DELAY_SIGNAL = {1: 0.67, 5: 0.21, 10: 0.033, 29: 5e-5}

# Root mean square errors on the weekly series.
FORECAST = {"model": 0.149, "last": 0.247, "seasonal": 0.163}
