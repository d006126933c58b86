"""How far back can a network learn to look? The answer depends on the learning rate."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import product
from statistics import mean

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.lessons import published
from tinygrad_rnn.lessons.decay import carrying_parts, curves_by_part, signal_curves
from tinygrad_rnn.lessons.limits import MAX_STEPS, check_range
from tinygrad_rnn.lessons.starts import Progress, generators, run_starts, silent
from tinygrad_rnn.lessons.tasks import DelayedBit
from tinygrad_rnn.lessons.training import Recipe
from tinygrad_rnn.lessons.trials import Trial, accuracies
from tinygrad_rnn.lessons.variants import check_variants, label

RECIPE = Recipe(updates=4000, lr=0.05)
DELAYS, STEPS, TESTS = (2, 4, 5, 6, 8, 12), 30, 500
SIGNAL_NETWORKS, SIGNAL_SEQUENCES = 15, 20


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
    check_variants([variant])
    check_range("steps", steps, 2, MAX_STEPS)
    check_range(f"with {steps} steps, a delay", delays, 0, steps - 1)
    settings = list(product(rates or [recipe.lr], delays))
    trials = [
        Trial(variant, DelayedBit(steps, k), replace(recipe, lr=lr), TESTS) for lr, k in settings
    ]
    scores = run_starts(accuracies, trials, starts, seed, executor, progress)
    name = label(variant)
    as_published = name == "rnn" and steps == STEPS and replace(recipe, lr=RECIPE.lr) == RECIPE
    figures = published.DELAY if as_published else {}
    return [
        Delay(name, lr, k, mean(scored), scored, figures.get(k))
        for (lr, k), scored in zip(settings, scores, strict=True)
    ]


def signal(variant: str = "rnn", *, steps: int = STEPS, hidden: int = 16, seed: int = 0) -> Array:
    """(networks, steps): the share of the gradient that gets 0, 1, 2, … steps back, untrained."""
    task = DelayedBit(steps, 0)
    rngs = generators(seed, SIGNAL_NETWORKS)
    runs = [signal_curves(variant, task, hidden, SIGNAL_SEQUENCES, rng) for rng in rngs]
    curves = curves_by_part(runs)
    return curves[carrying_parts(curves)[0]][:, ::-1]
