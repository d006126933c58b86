"""Can a network learn to keep its first input across a gap?"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from tinygrad_rnn.lessons import published
from tinygrad_rnn.lessons.limits import MAX_STEPS, check_range
from tinygrad_rnn.lessons.spread import wilson_interval
from tinygrad_rnn.lessons.starts import Progress, generators, run_starts, silent
from tinygrad_rnn.lessons.tasks import FirstSymbol
from tinygrad_rnn.lessons.training import Recipe
from tinygrad_rnn.lessons.trials import Trial, accuracies, new_networks
from tinygrad_rnn.lessons.variants import VARIANTS, check_variants, label

RECIPE = Recipe(updates=3000, lr=0.1)
CURE = Recipe(updates=3000, lr=0.01, optimizer="adam")  # with init="chrono"
GAPS, TESTS, PASS_MARK = (10, 30, 60), 300, 0.95


@dataclass
class Memory:
    variant: str
    gap: int
    learned: int  # how many starts scored over the pass mark
    starts: int
    interval: tuple[float, float]  # 95% confidence, for the chance that a start learns
    accuracies: list[float]
    published: int | None  # of three starts, and only for the published recipe


def memory(
    variants: Sequence[str] = VARIANTS,
    gaps: Sequence[int] = GAPS,
    *,
    recipe: Recipe = RECIPE,
    init: str = "glorot",
    starts: int = 3,
    seed: int = 0,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> list[Memory]:
    """Train each variant on each gap, `starts` times over, and count the starts that learn."""
    check_variants(variants)
    trials = [memory_trial(variant, gap, recipe, init) for variant in variants for gap in gaps]
    if init == "chrono":  # A cell that has no such gates is refused before the others train.
        for trial in trials:
            next(new_networks(trial, generators(seed, 1)))
    scores = run_starts(accuracies, trials, starts, seed, executor, progress)
    figures = published.MEMORY if (recipe, init) == (RECIPE, "glorot") else {}
    results = []
    for trial, scored in zip(trials, scores, strict=True):
        name, gap = label(trial.variant), trial.task.steps
        learned = sum(score > PASS_MARK for score in scored)
        interval = wilson_interval(learned, starts)
        figure = figures.get(name, {}).get(gap)
        results.append(Memory(name, gap, learned, starts, interval, scored, figure))
    return results


def memory_trial(variant: str, gap: int, recipe: Recipe, init: str) -> Trial:
    check_range("a gap", gap, 2, MAX_STEPS)
    if init not in ("glorot", "chrono"):
        raise ValueError(f"init is glorot or chrono, not {init!r}")
    return Trial(variant, FirstSymbol(gap), recipe, TESTS, chrono=init == "chrono")
