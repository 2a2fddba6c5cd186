import pytest
import torch

from pyroimpute.kinds.grid.holes import mixed_holes
from pyroimpute.randomness import private_generator


@pytest.mark.parametrize("grid", [(50,), (28, 28), (6, 9, 7)])
def test_every_rate_and_every_cell_occur(grid):
    holes = mixed_holes(3000, grid, private_generator(0)).flatten(1).float()
    rates = holes.mean(1)
    assert (rates == 0).any()
    assert (rates == 1).any()
    assert rates.histc(10, 0, 1).min() > 100
    assert 0.3 < holes.mean(0).min() < holes.mean(0).max() < 0.7


def test_halves_and_bands_occur_with_their_complements():
    holes = mixed_holes(6000, (28, 28), private_generator(0))[:, 0]
    rows = torch.arange(28)[:, None].expand(28, 28)
    bands = [(rows >= first) & (rows < first + 3) for first in range(1, 25)]
    for family in ([rows >= 14], [rows.T >= 14], bands):
        for drawn in (holes, ~holes):
            assert any((drawn == pattern).flatten(1).all(1).any() for pattern in family)


def test_one_item_at_a_time_reproduces():
    for seed in range(20):
        first, second = (mixed_holes(1, (4, 4), private_generator(seed)) for _ in range(2))
        assert torch.equal(first, second)
