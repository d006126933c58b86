import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.lessons import text
from tinygrad_rnn.lessons.characters import CharacterModel, load_model
from tinygrad_rnn.lessons.training import Recipe

VERSE = "ветер по морю гуляет 🌊\n" * 30


def begin(variant="lstm"):
    return text.begin(VERSE, variant, Recipe(150, 0.03, "adam", 24), batch=4, steps=5)


def test_it_learns_what_only_the_carried_state_can_tell():
    run = begin("gru")
    result = text.learn(run, VERSE)
    assert result.updates == 150 and result.held_out < 0.2
    assert run.model.sample("ветер", 41, temperature=0) == VERSE[:46]
    assert result.reach[0] == 1 and result.passage in VERSE


def test_a_resumed_run_goes_on_bit_for_bit(tmp_path):
    whole, path = begin(), tmp_path / "verse.safetensors"
    straight = text.learn(whole, VERSE, 40)
    first = text.learn(begin(), VERSE, 17, save=path)
    second = text.learn(text.resume(path), VERSE, 23, save=path)
    assert first.losses + second.losses == straight.losses and second.updates == 40
    assert load_model(path).sample(rng=1) == whole.model.sample(rng=1)


def test_an_interrupted_run_keeps_its_last_checkpoint(tmp_path, monkeypatch):
    def interrupt(done, total):
        if done == 25:
            raise KeyboardInterrupt

    monkeypatch.setattr(text, "CHECKPOINT", 10)
    with pytest.raises(KeyboardInterrupt):
        text.learn(begin("rnn"), VERSE, save=tmp_path / "model", progress=interrupt)
    assert text.resume(tmp_path / "model").updates == 20


def test_held_out_loss_counts_every_character_once():
    model = CharacterModel("abc", "rnn", 4, rng=0)
    model.cell.W.data = 0  # with no memory, where the text is cut makes no difference
    symbols = np.random.default_rng(0).integers(0, 3, 1234)
    logits = model.head(model.cell(np.eye(3)[symbols[:-1]]))
    expected = tg.cross_entropy(logits, symbols[1:]).item()
    assert text.mean_loss(model, symbols) == pytest.approx(expected, rel=1e-5)


def test_samples_follow_the_softmax_at_the_temperature():
    model = CharacterModel("ab", "rnn", 1, rng=0)
    model.head.weight.data, model.head.bias.data = 0, [0, np.log(3)]
    shares = [model.sample("", 1500, t, rng=0).count("b") / 1500 for t in (1, 0.5, 0)]
    assert_allclose(shares, [3 / 4, 9 / 10, 1], atol=0.04)


def test_any_character_has_its_place():
    model = CharacterModel("\0\nя\uffff🌊", "rnn", 1)
    assert_array_equal(model.encode("🌊\0я\uffff"), [4, 0, 2, 3])
    with pytest.raises(ValueError, match="never seen the characters 'xy'"):
        model.sample("yяx")


def test_a_file_of_other_weights_is_refused(tmp_path):
    nn.save(nn.Linear(1, 1), tmp_path / "linear")
    with pytest.raises(ValueError, match="not a text model"):
        load_model(tmp_path / "linear")
