"""Learn a text by truncated backpropagation.

The text is read in stretches of a few dozen characters. The state is carried from each stretch
into the next, and the gradient is not.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from math import ceil

import numpy as np

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.files import FilePath
from tinygrad_rnn.lessons.characters import PADDING, CharacterModel, load_model
from tinygrad_rnn.lessons.decay import relative_norms
from tinygrad_rnn.lessons.limits import MAX_BATCH, MAX_STEPS, MAX_UNROLLED, MAX_UPDATES, check_range
from tinygrad_rnn.lessons.starts import Progress, generators, silent
from tinygrad_rnn.lessons.training import Recipe, Trainer

COMPARED = ("rnn", "lstm-0", "lstm-3", "gru")
RECIPE = Recipe(updates=2000, lr=0.005, optimizer="adam", hidden=128)
BATCH, STEPS = 32, 64
MIN_CHARACTERS, MAX_HELD_OUT = 200, 200_000  # characters
CHECKPOINT = 200  # updates between saves
REACH = 100  # how many characters back the gradient is followed


@dataclass
class Learned:
    variant: str
    updates: int  # in all, a resumed run's earlier ones included
    held_out: float  # nats per character
    training: float  # the same, over the last 20 updates
    losses: list[float]  # of each update of this run
    reach: Array  # the signal at 0, 1, 2, … characters back: the median of many passages
    passage: str  # one of those passages, and then the character to predict
    passage_signal: Array  # for each character of it that was read


@dataclass
class Run:
    """A model in training, with all that it takes to go on from here."""

    model: CharacterModel
    recipe: Recipe
    batch: int = BATCH
    steps: int = STEPS
    updates: int = 0
    trainer: Trainer[CharacterModel] = field(init=False)

    def __post_init__(self) -> None:
        check_range("batch", self.batch, 1, MAX_BATCH)
        check_range("steps", self.steps, 1, MAX_STEPS)
        width = self.recipe.hidden + len(self.model.alphabet)
        size = self.batch * self.steps * width
        check_range("batch × steps × (hidden + kinds of character)", size, 1, MAX_UNROLLED)
        self.trainer = Trainer(self.model, self.recipe)

    def save(self, path: FilePath) -> None:
        sizes = {"batch": self.batch, "steps": self.steps, "updates": self.updates}
        metadata = {"character_model": self.model.description(), "sizes": sizes}
        metadata |= {"recipe": asdict(self.recipe), "carried": {"state": self.trainer.state}}
        nn.save(self.model, path, self.trainer.optimizer, metadata=metadata)


def begin(
    text: str,
    variant: str = "lstm",
    recipe: Recipe = RECIPE,
    *,
    batch: int = BATCH,
    steps: int = STEPS,
    seed: int = 0,
) -> Run:
    """A new model for this text. A short text gets a smaller batch, and shorter stretches."""
    training, _ = split(text)
    steps = min(steps, len(training) - 1)
    batch = min(batch, (len(training) - 1) // max(steps, 1))
    (rng,) = generators(seed, 1)
    model = CharacterModel("".join(sorted(set(text))), variant, recipe.hidden, rng)
    return Run(model, recipe, batch, steps)


def resume(path: FilePath, lr: float | None = None) -> Run:
    """The run as it was saved. On the same text it goes on as if it had never stopped."""
    model, saved = load_model(path), nn.read_metadata(path)
    recipe = Recipe(**saved["recipe"])
    run = Run(model, recipe if lr is None else replace(recipe, lr=lr), **saved["sizes"])
    nn.load(model, path, run.trainer.optimizer)
    run.trainer.optimizer.lr = run.recipe.lr
    run.trainer.state = [np.array(part, np.float32) for part in saved["carried"]["state"]]
    return run


def learn(
    run: Run,
    text: str,
    updates: int | None = None,
    *,
    save: FilePath | None = None,
    progress: Progress = silent,
) -> Learned:
    """Train on all but the end of the text, then measure on that end.

    By default a short text gets fewer updates than the recipe's, or it would be learned by heart.
    """
    training, held_out = map(run.model.encode, split(text))
    if len(training) <= run.batch * run.steps:
        raise ValueError(
            f"this model learns from {run.batch * run.steps:,} characters at a time, and the text "
            "is shorter than that. Resume on a longer one."
        )
    inputs, targets = stretches(training, run.batch, run.steps)
    if updates is None:
        updates = min(run.recipe.updates, max(100, 30 * len(inputs)))
    check_range("updates", updates, 1, MAX_UPDATES)

    updates_before = run.updates

    def batches(count: int) -> Iterator[tuple[Array, Array]]:
        for _ in range(count):
            i = run.updates % len(inputs)
            if i == 0:  # Each pass over the text begins with no context.
                run.trainer.state = run.model.zero_state(run.batch)
            yield inputs[i], targets[i]
            run.updates += 1
            progress(run.updates - updates_before, updates)

    losses: list[float] = []
    while len(losses) < updates:
        losses += run.trainer.fit(batches(min(CHECKPOINT, updates - len(losses)))).tolist()
        if save:
            run.save(save)
    passages, signals = reach(run.model, held_out)
    # The passage to show is the first that ends in a letter.
    shown = np.argmax([run.model.alphabet[symbol].isalpha() for symbol in passages[-1]])
    return Learned(
        variant=run.model.variant,
        updates=run.updates,
        held_out=mean_loss(run.model, held_out),
        training=float(np.mean(losses[-20:])),
        losses=losses,
        reach=np.median(signals, axis=1)[::-1],
        passage="".join(run.model.alphabet[symbol] for symbol in passages[:, shown]),
        passage_signal=signals[:, shown],
    )


def split(text: str) -> tuple[str, str]:
    """The part to train on, and the last tenth, which is held out."""
    if len(text) < MIN_CHARACTERS:
        raise ValueError(
            f"the text has {len(text)} characters; learning needs at least {MIN_CHARACTERS}"
        )
    cut = len(text) - min(len(text) // 10, MAX_HELD_OUT)
    return text[:cut], text[cut:]


def stretches(symbols: Array, batch: int, steps: int) -> tuple[Array, Array]:
    """Inputs and targets, each (stretches, steps, batch).

    The text is cut into `batch` parts that are read side by side, so each stretch goes on where
    the one before it stopped. The targets are the inputs one character later.
    """
    length = ceil((len(symbols) - 1) / batch)

    def arrange(part: Array) -> Array:
        rows = np.pad(part, (0, batch * length - len(part)), constant_values=PADDING)
        rows = rows.reshape(batch, length)
        to_whole_stretches = -length % steps
        rows = np.pad(rows, [(0, 0), (0, to_whole_stretches)], constant_values=PADDING)
        return np.ascontiguousarray(rows.T.reshape(-1, steps, batch))

    return arrange(symbols[:-1]), arrange(symbols[1:])


def mean_loss(model: CharacterModel, symbols: Array) -> float:
    """Nats per character over all of `symbols` but the first."""
    # Each part begins with no context, which costs little if it has 500 characters or more.
    batch = int(np.clip(len(symbols) // 500, 1, BATCH))
    state: list[tg.Tensor] = []
    total = 0.0
    with tg.no_grad():
        for inputs, targets in zip(*stretches(symbols, batch, STEPS), strict=True):
            loss, *state = model.loss(inputs, targets, *state)
            total += loss.item() * np.sum(targets != PADDING)
    return float(total / (len(symbols) - 1))


def reach(model: CharacterModel, symbols: Array) -> tuple[Array, Array]:
    """Sample passages, and how much each character matters to the prediction of the last one.

    Both arrays are (characters, passages). The second holds ‖∂E/∂xₜ‖ for each character that is
    read, divided by that of the nearest one.
    """
    length = min(REACH, len(symbols) - 1)
    firsts = np.linspace(0, len(symbols) - length - 1, 64).astype(int)
    passages = symbols[firsts + np.arange(length + 1)[:, None]]
    inputs = [tg.Tensor(x, requires_grad=True) for x in model.one_hot(passages[:-1])]
    logits, *_ = model.read(tg.stack(inputs))
    tg.cross_entropy(logits[-1], passages[-1]).backward()
    model.zero_grad()
    return passages, relative_norms(inputs, len(firsts))
