"""How far back can a network learn to look? The wall moves with the learning rate."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import product
from statistics import mean

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.lessons import networks, published
from tinygrad_rnn.lessons.decay import signal_curves
from tinygrad_rnn.lessons.starts import Progress, generators, run_starts, silent
from tinygrad_rnn.lessons.tasks import DelayedBit
from tinygrad_rnn.lessons.training import Recipe
from tinygrad_rnn.lessons.trials import Trial, accuracies

RECIPE = Recipe(updates=4000, lr=0.05)
DELAYS, STEPS, TESTS = (2, 4, 5, 6, 8, 12), 30, 500


@dataclass
class Delay:
    variant: str
    lr: float
    delay: int
    accuracy: float  # the mean over the starts
    accuracies: list[float]
    published: float | None  # only for the published network; its rate was not given


def delay(
    variant: str = "rnn",
    delays: Sequence[int] = DELAYS,
    rates: Sequence[float] = (),
    *,
    recipe: Recipe = RECIPE,
    steps: int = STEPS,
    starts: int = 5,
    seed: int = 0,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> list[Delay]:
    """Train on each delay at each of the `rates`, or at the recipe's own."""
    networks.check_variants([variant])
    networks.check_range("steps", steps, 2, networks.MAX_STEPS)
    networks.check_range(f"with {steps} steps, a delay", delays, 0, steps - 1)
    settings = list(product(rates or [recipe.lr], delays))
    trials = [
        Trial(variant, DelayedBit(steps, k), replace(recipe, lr=lr), TESTS) for lr, k in settings
    ]
    scores = run_starts(accuracies, trials, starts, seed, executor, progress)
    name = networks.label(variant)
    same = (name, steps, replace(recipe, lr=RECIPE.lr)) == ("rnn", STEPS, RECIPE)
    return [
        Delay(name, lr, k, mean(scored), scored, published.DELAY.get(k) if same else None)
        for (lr, k), scored in zip(settings, scores, strict=True)
    ]


def signal(variant: str = "rnn", *, steps: int = STEPS, hidden: int = 16, seed: int = 0) -> Array:
    """(networks, steps): the share of the gradient that gets 0, 1, 2, … steps back, untrained."""
    task = DelayedBit(steps, 0)
    runs = [signal_curves(variant, task, hidden, 20, rng) for rng in generators(seed, 15)]
    return np.array([next(iter(run.values()))[::-1] for run in runs])
