"""The GAN's two foci, against the minimax game."""

import math

import numpy as np
import pytest
from algorithms.twins import IMAGES, descend, inputs_to, table_in, twins
from lir.networks import assert_same
from running import printed_by
from scipy.spatial.distance import jensenshannon
from torch.optim import SGD

import pdgl
from pdgl import Focus, inconsistency, run
from pdgl.algorithms.gan import deceive, discriminate, finite_gan, gan

DATA, FAKE = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.1, 0.8])


def test_both_foci_have_the_games_value_and_gradients():
    (generator, own_generator), (discriminator, own_discriminator) = twins(3, 64), twins(64, 1)
    m, given = gan(generator, discriminator, IMAGES[:32], 3, batch=8), inputs_to(generator)
    turns = [(discriminate(0.5), -1, own_discriminator), (deceive(0.5), 1, own_generator)] * 2
    for genuine, (focus, sign, player) in zip(IMAGES[:32].split(8), turns, strict=True):
        (value,) = run(m, focus, optimizer=SGD).values

        fake = own_generator(given[0])
        game = own_discriminator(genuine).sigmoid().log().mean()
        game = game + (1 - own_discriminator(fake).sigmoid()).log().mean()
        descend(sign * game / 2, 0.5, player)

        assert value == pytest.approx(sign * (game.item() / 2 + math.log(2)), abs=1e-12)
        assert_same(generator, own_generator, 1e-12)
        assert_same(discriminator, own_discriminator, 1e-12)


@pytest.mark.parametrize("fake", [FAKE, DATA, np.array([0.0, 0.4, 0.6])])
def test_without_the_discriminator_the_value_is_the_jensen_shannon_divergence(fake):
    r = inconsistency(finite_gan(DATA, fake), attend={"discriminator": 0})
    assert r.kind == "certified"
    assert r.value.item() == pytest.approx(jensenshannon(DATA, fake) ** 2, abs=1e-6)


def test_the_best_discriminator_shows_the_generator_that_divergence():
    m = finite_gan(DATA, FAKE)
    run(m, discriminate(math.inf))
    assert m["discriminator"].probs[:, 1].numpy() == pytest.approx(DATA / (DATA + FAKE), abs=1e-5)
    value = inconsistency(m, attend={"discriminator": -1}).value.item()
    assert value == pytest.approx(jensenshannon(DATA, FAKE) ** 2, abs=1e-6)


def test_full_control_of_the_generator_keeps_it_independent_of_the_coin():
    m = finite_gan(DATA, FAKE)
    run(m, Focus({"discriminator": 0}, ["generator"]))
    assert m["generator"].probs.numpy() == pytest.approx(DATA, abs=1e-4)


def test_tables_of_unequal_length_are_refused():
    with pytest.raises(pdgl.Error, match="generator"):
        finite_gan(DATA, [0.5, 0.5])


def test_the_example(tmp_path):
    data, generated = table_in(printed_by("gan", tmp_path), 9)
    assert data[:8] == pytest.approx([1 / 8] * 8, abs=0.01)
    assert generated[8] == pytest.approx(sum(generated[:8]), abs=0.005)
    assert (tmp_path / "gan.png").stat().st_size
