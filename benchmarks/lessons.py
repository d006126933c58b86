"""The figures of docs/lessons.md, and the lessons' times in docs/speed.md.

python benchmarks/lessons.py speed         wall times of the commands, start-up included
python benchmarks/lessons.py spreads       decay and forecast over many seeds
python benchmarks/lessons.py signals       the delay lesson's signal, measured in several ways
python benchmarks/lessons.py tables        reading tables of growing length
python benchmarks/lessons.py text FILE     the text lesson beside the same training in torch.nn
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tinygrad_rnn import nn
from tinygrad_rnn.lessons import delay, published
from tinygrad_rnn.lessons import text as lesson
from tinygrad_rnn.lessons.characters import PADDING, CharacterModel
from tinygrad_rnn.lessons.decay import decay, relative_norms
from tinygrad_rnn.lessons.forecast import ARTICLE, forecast
from tinygrad_rnn.lessons.networks import Classifier
from tinygrad_rnn.lessons.tasks import DelayedBit, FirstSymbol, weekly_series
from tinygrad_rnn.lessons.training import trainers
from tinygrad_rnn.lessons.variants import VARIANTS

MODERN_FILE = Path(__file__).resolve().parents[1] / "examples" / "modern_cells.py"
MODERN = [f"{MODERN_FILE}:{name}" for name in ("SLSTM", "MinGRU", "SelectiveSSM")]


def timed(*arguments):
    """Seconds that a new Python process takes, and what it printed."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def speed(*lines):
    timed("-m", "tinygrad_rnn", "memory", "--updates", "1", "--gaps", "2")  # fills Numba's cache
    for line in lines or ["decay", "memory", "delay", "forecast"]:
        times = [timed("-m", "tinygrad_rnn", *line.split())[0] for _ in range(3)]
        print(f"{line:30} {np.median(times):5.1f} s ({min(times):.1f} to {max(times):.1f})")


def spreads():
    print("decay, seeds 0 to 39: median, 5th and 95th percentile")
    for runs in zip(*(decay([*VARIANTS, *MODERN], seed=seed) for seed in range(40)), strict=True):
        figures = np.percentile([run.signal for run in runs], [50, 5, 95])
        print(f"{runs[0].variant:12}", *(f"{figure:.1e}" for figure in figures))
    print("forecast, seeds 0 to 19, a new series and one start each: median, least and most")
    runs = [forecast(weekly_series(i), method=ARTICLE, starts=1, seed=i).rmse for i in range(20)]
    for key in runs[0]:
        figures = np.percentile([run[key] for run in runs], [50, 0, 100])
        print(f"{key:10}", *(f"{figure:.3f}" for figure in figures))


def signals():
    rng = np.random.default_rng(0)

    def new(inputs, count, own_scales=False):
        for _ in range(count):
            network = Classifier(nn.RNNCell, inputs, 16, rng)
            if own_scales:
                for weights in (network.cell.W, network.cell.U):
                    weights.data = rng.normal(0, weights.shape[1] ** -0.5, weights.shape)
            yield network

    def curve(network, task):
        states = [h for (h,) in network.states(task.draw(20, rng)[0].swapaxes(0, 1))]
        # With two classes, a loss's gradient always points along the difference of the logits.
        (network.head(states[-1]) @ np.array([1.0, -1.0])).sum().backward()
        return relative_norms(states, 20).mean(1)[::-1]

    def trained(task):
        for trainer in trainers(new(2, 40), delay.RECIPE):
            trainer.fit(zip(*task.draw(delay.RECIPE.updates, rng), strict=True))
            yield curve(trainer.model, task)

    bits = DelayedBit(30, 0)
    plain = np.array([curve(network, bits) for network in new(2, 400)])
    rows = {"untrained": plain, "squared": plain**2}
    rows["own scales"] = [curve(network, bits) for network in new(2, 400, True)]
    rows |= {f"trained, k = {k}": list(trained(DelayedBit(30, k))) for k in (2, 5, 8)}
    print("median at", *published.DELAY_SIGNAL, "steps back; share at or below the published last")
    for name, curves in rows.items():
        at = np.array(curves)[:, list(published.DELAY_SIGNAL)]
        share = np.mean(at[:, -1] <= published.DELAY_SIGNAL[29])
        print(f"{name:16}", *(f"{median:8.2g}" for median in np.median(at, 0)), f"{share:6.0%}")
    firsts = [curve(network, FirstSymbol(60))[-1] for network in new(5, 200, True)]
    figures = np.percentile(np.reshape(firsts, (40, 5)).mean(1), [50, 5, 95])
    print("decay with own scales: median, 5th, 95th percentile", *(f"{x:.1e}" for x in figures))


def tables():
    import pandas as pd

    for rows in (10_000, 100_000, 1_000_000):
        times = pd.date_range("1990-01-01", periods=rows, freq="h").strftime("%d.%m.%Y %H:%M")
        values = np.sin(np.arange(rows) * np.pi / 12) + np.random.default_rng(0).normal(
            0, 0.3, rows
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "table.csv"
            pd.Series(values.round(2), times, name="y").to_csv(path, sep=";", decimal=",")
            print(f"{rows:9,} rows {timed('-m', 'tinygrad_rnn', 'forecast', path)[0]:5.1f} s")


def text(file, cell="lstm", seed="0"):
    line = ["text", file, "--cell", cell, "--seed", seed, "--json"]
    seconds, out = timed("-m", "tinygrad_rnn", *line)
    print(f"tinygrad_rnn {json.loads(out)['results'][0]['held_out']:.3f} nats {seconds:5.1f} s")
    seconds, out = timed(__file__, "text_in_torch", file, cell, seed)
    print(f"torch.nn     {float(out):.3f} nats {seconds:5.1f} s")


def text_in_torch(file, cell="lstm", seed="0"):
    """The lesson's batches, recipe and held-out part, with PyTorch's layers and initialisation."""
    import torch
    from torch.nn.functional import cross_entropy

    torch.manual_seed(int(seed))
    recipe, content = lesson.RECIPE, Path(file).read_text("utf-8-sig")
    alphabet = "".join(sorted(set(content)))
    encode, one_hot = CharacterModel(alphabet, "rnn", 1).encode, torch.eye(len(alphabet))
    training, held_out = (
        torch.tensor(np.stack(lesson.stretches(encode(part), lesson.BATCH, lesson.STEPS), 1)).long()
        for part in lesson.split(content)
    )
    layer = getattr(torch.nn, cell.upper())(len(alphabet), recipe.hidden)
    head = torch.nn.Linear(recipe.hidden, len(alphabet))
    parameters = [*layer.parameters(), *head.parameters()]
    optimizer = torch.optim.Adam(parameters, recipe.lr)

    def losses(stretches):
        state = None
        for inputs, targets in stretches:
            outputs, state = layer(one_hot[inputs], state)
            yield cross_entropy(
                head(outputs).flatten(0, 1), targets.flatten(), ignore_index=PADDING
            )
            state = tuple(part.detach() for part in state) if cell == "lstm" else state.detach()

    for done in range(0, recipe.updates, len(training)):
        for loss in losses(training[: recipe.updates - done]):
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, recipe.clip)
            optimizer.step()
    with torch.no_grad():
        counts = (held_out[:, 1] != PADDING).sum((1, 2))
        print(np.average([loss.item() for loss in losses(held_out)], weights=counts))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (speed, spreads, signals, tables, text, text_in_torch)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])
