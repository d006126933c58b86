"""A model that predicts the next character, and its file."""

from __future__ import annotations

import numpy as np

from tinygrad_rnn import nn
from tinygrad_rnn.engine.graph import Array, Value
from tinygrad_rnn.engine.modes import no_grad
from tinygrad_rnn.engine.ops.essentials import cross_entropy
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.files import FilePath
from tinygrad_rnn.lessons.limits import MAX_HIDDEN, check_range
from tinygrad_rnn.lessons.unrolling import run
from tinygrad_rnn.lessons.variants import cell_maker, is_users, label
from tinygrad_rnn.nn.init import Seed
from tinygrad_rnn.nn.states import parts_of

MAX_ALPHABET, MAX_SAMPLE = 10_000, 1_000_000
PADDING = -1  # a target that counts for nothing


def text_label(variant: str) -> str:
    """On text `lstm` means `lstm-0`: most characters matter briefly, and it learns them sooner."""
    return "lstm-0" if variant.lower() == "lstm" else label(variant)


class CharacterModel(nn.Module):
    """One-hot characters into a cell, and a linear head on its output at every step; float32."""

    def __init__(self, alphabet: str, variant: str, hidden: int, rng: Seed = None) -> None:
        if is_users(variant):
            raise ValueError(
                f"a text model's cell is rnn, gru, lstm or lstm-BIAS, not {variant}, because "
                "loading a saved model must never run code. To train your own cell, pass it to "
                "memory, delay or forecast."
            )
        check_range("the number of different characters", len(alphabet), 2, MAX_ALPHABET)
        check_range("hidden", hidden, 1, MAX_HIDDEN)
        rng = np.random.default_rng(rng)
        self.alphabet, self.variant = alphabet, text_label(variant)
        make_cell = cell_maker(self.variant)
        self.cell = make_cell(len(alphabet), hidden, rng=rng, dtype=np.float32)
        self.head = nn.Linear(hidden, len(alphabet), rng=rng, dtype=np.float32)

    def encode(self, text: str) -> Array:
        """Each character's place in the alphabet."""
        if unknown := "".join(sorted(set(text) - set(self.alphabet))):
            raise ValueError(
                f"the model has never seen the characters {unknown[:20]!r}. Use only those of the "
                "text that it was first trained on."
            )
        # Each character is replaced by the one whose code is its place. In UTF-16 those codes are
        # 16-bit integers, so a text of 100 MB needs no Python loop and no list.
        places = {ord(character): place for place, character in enumerate(self.alphabet)}
        return np.frombuffer(text.translate(places).encode("utf-16-le"), "<i2")

    def one_hot(self, symbols: Value) -> Value:
        return (symbols[..., None] == np.arange(len(self.alphabet))).astype(np.float32)

    def read(self, inputs: Value, *parts: Value) -> tuple[Value, ...]:
        """The logits for one-hot inputs (steps, ..., alphabet), and then the final state's parts.

        `parts` are those of the state to begin with. With none, it begins with zeros.
        """
        state: Value = None
        if parts:
            state = parts[0] if len(parts) == 1 else parts
        state, outputs = run(self.cell, inputs, state)
        return (self.head(outputs), *parts_of(state))

    def loss(self, symbols: Value, targets: Value, *state: Value) -> tuple[Tensor, ...]:
        logits, *rest = self.read(self.one_hot(symbols), *state)
        return (cross_entropy(logits, targets, ignore_index=PADDING), *rest)

    def zero_state(self, batch: int) -> list[Array]:
        return [part.value.copy() for part in parts_of(self.cell.initial_state((batch,)))]

    def sample(
        self, prompt: str = "", length: int = 300, temperature: float = 0.8, rng: Seed = None
    ) -> str:
        """The prompt and `length` more characters. At temperature 0 each is the likeliest one."""
        check_sampling(length, temperature)
        rng = np.random.default_rng(rng)
        usual_opening = "\n" if "\n" in self.alphabet else self.alphabet[0]
        symbols = self.encode(prompt or usual_opening)
        state: list[Value] = []
        written = []
        with no_grad():
            for start in range(0, len(symbols), 1000):  # A long prompt is read in parts.
                logits, *state = self.read(self.one_hot(symbols[start : start + 1000]), *state)
            for _ in range(length):
                # The largest of logit + T · Gumbel noise is a draw from softmax(logits / T).
                noise = temperature * rng.gumbel(size=len(self.alphabet))
                symbol = np.argmax(logits.value[-1] + noise, keepdims=True)
                written.append(self.alphabet[symbol[0]])
                logits, *state = self.read(self.one_hot(symbol), *state)
        return prompt + "".join(written)

    def description(self) -> dict[str, str | int]:
        """What a saved file must say for `load_model` to build the model again."""
        return {"alphabet": self.alphabet, "variant": self.variant, "hidden": self.cell.hidden_size}


def check_sampling(length: int, temperature: float) -> None:
    check_range("length", length, 0, MAX_SAMPLE)
    check_range("temperature", temperature, 0, 100)


def load_model(path: FilePath) -> CharacterModel:
    """The model that `tinygrad-rnn text --save` wrote."""
    description = nn.read_metadata(path).get("character_model")
    if not description:
        raise ValueError(f"{path} is not a text model. Make one with: tinygrad-rnn text --save")
    model = CharacterModel(**description)
    nn.load(model, path)
    return model
