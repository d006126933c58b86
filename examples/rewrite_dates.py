"""An encoder and a decoder that rewrite "7 March 1984" or "Mar 7, 1984" as "1984-03-07".

All that the decoder knows of the date is the (h, c) that the encoder hands it.
"""

from datetime import date, timedelta

import numpy as np

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim

rng = np.random.default_rng(0)
SPELLINGS = ["{0.day} {0:%B %Y}", "{0:%b} {0.day}, {0:%Y}", "{0.day}.{0.month}.{0:%Y}"]
LONGEST = len("30 September 1984")
OUTPUT = "0123456789-^"
START = OUTPUT.index("^")

days = [date(1970, 1, 1) + timedelta(int(n)) for n in rng.permutation(60 * 365)]
written = [SPELLINGS[rng.integers(3)].format(day) for day in days]
sources = np.array([list(text.ljust(LONGEST).encode()) for text in written])  # ASCII codes
lengths = np.array([len(text) for text in written])
targets = np.array([[OUTPUT.index(character) for character in day.isoformat()] for day in days])
HELD_OUT = 500  # the first dates, which training never sees in any spelling


class Rewriter(nn.Module):
    def __init__(self, size=48, dtype=np.float32):
        self.read = nn.Embedding(128, 16, rng=rng, dtype=dtype)
        self.encoder = nn.LSTM(16, size, batch_first=True, rng=rng, dtype=dtype)
        self.reread = nn.Embedding(len(OUTPUT), 16, rng=rng, dtype=dtype)
        self.decoder = nn.LSTM(16, size, batch_first=True, rng=rng, dtype=dtype)
        self.head = nn.Linear(size, len(OUTPUT), rng=rng, dtype=dtype)

    def encode(self, sources, lengths):
        return self.encoder(self.read(sources), lengths=lengths)[1]

    def decode(self, previous, state):
        """Scores for the character that follows each of `previous`."""
        output, state = self.decoder(self.reread(previous), state)
        return self.head(output), state


model = Rewriter()
optimizer = optim.Adam(model.parameters(), lr=0.01)


@tg.jit
def train(sources, lengths, targets):
    # In training the decoder reads the right answer, one character late.
    previous = tg.concat([np.full((len(targets), 1), START), targets[:, :-1]], axis=1)
    scores, _ = model.decode(previous, model.encode(sources, lengths))
    loss = tg.cross_entropy(scores, targets)
    optimizer.zero_grad()
    loss.backward()
    optim.clip_grad_norm(model.parameters(), 1)
    optimizer.step()
    return loss


UPDATES = 2000
for update in range(1, UPDATES + 1):
    optimizer.lr = 0.02 * min(1, 2 * (1 - update / UPDATES))  # slow down in the second half
    batch = rng.integers(HELD_OUT, len(days), 32)
    loss = train(sources[batch], lengths[batch], targets[batch])
    if update % 250 == 0:
        print(f"update {update}: loss {loss:.4f}")

# Afterwards it reads its own answer, as it writes it.
with tg.no_grad():
    state = model.encode(sources[:HELD_OUT], lengths[:HELD_OUT])
    columns = [np.full((HELD_OUT, 1), START)]
    for _ in range(10):
        scores, state = model.decode(columns[-1], state)
        columns.append(scores.data.argmax(axis=-1))
answers = np.hstack(columns[1:])
for text, answer in zip(written[:5], answers[:5], strict=True):
    print(f"{text:>{LONGEST}} -> {''.join(OUTPUT[k] for k in answer)}")
accuracy = (answers == targets[:HELD_OUT]).all(axis=1).mean()
print(f"Every character right in {accuracy:.1%} of {HELD_OUT} held-out dates.")
