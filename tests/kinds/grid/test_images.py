"""Users' own pictures: what is made of them, and filling at their own size."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import pyroimpute
from pyroimpute.io import image_filling
from pyroimpute.kinds.grid import loading
from pyroimpute.kinds.grid.continuous import lattice_round_of
from pyroimpute.kinds.grid.interpolation import interpolated
from pyroimpute.kinds.grid.windows import fill_in_windows, tiles


def waves(height, width, seed=0):
    """A smooth colour picture, (height, width, 3) of uint8, with nothing in a fixed place."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[:height, :width]
    slopes, phases = random.normal(0, 0.08, (2, 3)), random.uniform(0, 7, 3)
    return (
        128 + 100 * np.sin(y[..., None] * slopes[0] + x[..., None] * slopes[1] + phases)
    ).astype(np.uint8)


def striped(height, width, seed):
    """Waves under fine upright stripes, which no interpolation can carry across a gap."""
    stripes = 25 * np.sin(np.arange(width) * np.pi / 2 + seed)[:, None]
    return (waves(height, width, seed) + stripes).astype(np.uint8)


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    pictures = [striped(90, 100, seed) for seed in range(100, 160)]
    imputer = pyroimpute.fit(np.moveaxis(pictures, -1, 1), layout="patches", steps=200)
    imputer.save(path := tmp_path_factory.mktemp("model") / "m.safetensors")
    return path


def test_a_photograph_model_learns_what_interpolation_cannot(patches):
    x, hole = np.moveaxis(striped(70, 100, seed=5), -1, 0), np.arange(100) % 20 > 16
    first_guess = interpolated(
        torch.tensor(x[None]).float(), torch.tensor(~hole).expand(1, *x.shape), torch.zeros(())
    )
    learnt, plain = (
        np.abs(np.asarray(each, float) - x)[..., hole].mean()
        for each in (pyroimpute.load(patches).best_guess(x, hole), first_guess[0])
    )
    assert learnt < 0.5 * plain


def save_all(folder, pictures):
    Path(folder).mkdir()
    for index, picture in enumerate(pictures):
        Image.fromarray(picture).save(f"{folder}/{index}.png")


def test_the_layout_is_chosen_from_the_data_and_said(plan_for, run, digits):
    sizes = [(150 + 3 * k, 140 + 2 * k) for k in range(14)]
    save_all("unrelated", [waves(*size, seed) for seed, size in enumerate(sizes)])
    save_all(
        "aligned",
        [
            np.asarray(Image.fromarray(digit[0]).resize(size))
            for digit, size in zip(digits, sizes, strict=False)
        ],
    )
    assert "patches of colour" in (said := run("train-full", "--data", "unrelated", "--steps", 1))
    assert "not aligned" in said
    aligned = plan_for("aligned")
    assert (aligned.schema.shape, aligned.schema.windowed) == ((1, 92, 100), False)
    assert "whole: the items are aligned" in aligned.notes[0]
    assert plan_for("aligned", layout="patches").schema.windowed
    assert plan_for("unrelated/0.png").schema.windowed


def test_holes_in_training_pictures_have_no_effect(run):
    picture, hole = waves(80, 200), np.zeros((80, 200), bool)
    hole[20:50, 30:160] = True
    save_all("masks", [hole])
    save_all("junk", [np.where(hole[..., None], 255, picture)])
    save_all("erased", [np.dstack([picture, 255 * ~hole]).astype(np.uint8)])
    run("train-full", "--data", "junk", "--mask", "masks", "--steps", 1)
    run("train-partial", "--steps", 1)
    run("train", "--data", "erased", "--steps", 1, "--out", "erased.safetensors")
    first, second = (pyroimpute.load(f"{name}.safetensors").model for name in ("model", "erased"))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


def test_a_large_collection_is_sampled(plan_for, monkeypatch):
    monkeypatch.setattr(loading, "MOST_CELLS", 200_000)
    random = np.random.default_rng(0)
    np.save("many.npy", random.integers(256, size=(4000, 1, 10, 10), dtype=np.uint8))
    np.save("long.npy", random.normal(size=(1, 2, 900_000)))
    for name in ("many.npy", "long.npy"):
        parts = plan_for(name).parts
        assert sum(part.values.numel() for part in parts) == pytest.approx(200_000, rel=0.05)


def test_validation_windows_share_no_cell_with_training_ones(plan_for):
    windows = plan_for(np.arange(3000.0).reshape(1, 1, -1)).dataset
    training, validation = windows[windows.split[0][:2000]], windows[windows.split[1]]
    assert training.values.max() < validation.values.min()


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "I;16"])
@pytest.mark.parametrize("size", [(37, 21), (203, 131)])
def test_any_size_and_mode_is_filled_at_its_own_resolution(run, patches, mode, size):
    picture = Image.fromarray(waves(*size[::-1], seed=5))
    picture = (
        Image.fromarray(np.asarray(picture)[..., 0] * np.uint16(257))
        if mode == "I;16"
        else picture.convert(mode)
    )
    hole = np.zeros(size[::-1], bool)
    hole[10:13, 5:-3] = hole[-1, -1] = True
    picture.save("in.png")
    Image.fromarray(hole).save("mask.png")
    run("impute", "--image", "in.png", "--mask", "mask.png", "--model", patches, "--best-guess")
    filled, given = Image.open("in-imputed.png"), np.asarray(picture)
    assert filled.mode == mode
    assert np.array_equal(np.asarray(filled)[~hole], given[~hole])
    assert np.abs(np.asarray(filled) - given.astype(float))[hole].mean() < 0.04 * given.max()


def test_draws_differ_reproduce_and_ignore_what_is_under_the_mask(patches):
    imputer, x = pyroimpute.load(patches), np.moveaxis(waves(70, 100), -1, 0)
    hole = np.arange(100) % 40 < 6
    draws = imputer.impute(x, hole, draws=2, seed=0)
    assert np.array_equal(draws, imputer.impute(np.where(hole, 9, x), hole, draws=2, seed=0))
    assert not np.array_equal(*draws)
    assert np.isfinite(imputer.log_prob(x[None], hole, 2)).tolist() == [True]


@pytest.mark.parametrize("with_image", [False, True])
def test_latent_plots_of_continuous_colour(run, two_members, blobs, with_image):
    two_members.save("model.safetensors")
    np.save("blobs.npy", blobs)
    Image.fromarray(waves(5, 7)).save("in.png")
    Image.fromarray(np.eye(5, 7) > 0).save("mask.png")
    words = ("--image", "in.png", "--mask", "mask.png", "--data", "blobs.npy") * with_image
    run("plot", "latent", "--model", "model.safetensors", *words)
    assert np.asarray(Image.open("latent.png").convert("L")).std() > 10


def test_dilate_grows_the_mask(run, patches):
    Image.fromarray(waves(40, 40)).save("in.png")
    Image.fromarray(np.arange(1600).reshape(40, 40) == 820).save("mask.png")
    said = run(
        "impute", "--image", "in.png", "--mask", "mask.png", "--model", patches, "--dilate", 4
    )
    assert f"{81 / 1600:.1%}" in said
    changed = (np.asarray(Image.open("in-imputed.png")) != waves(40, 40)).any(-1)
    assert changed.sum() == changed[16:25, 16:25].sum() > 60


def test_a_folder_goes_in_batches_and_each_file_gets_its_own_result(
    run, digits, examples, monkeypatch
):
    monkeypatch.setattr(image_filling, "CELLS_AT_ONCE", 16 * 784)
    save_all("digits", digits[:13, 0])
    said = run("impute", "--image", "digits", "--mask", examples / "mask.png", "--draws", 20)
    assert "260 completions" in said
    for index in (0, 5, 12):
        draws = np.array([Image.open(f"digits-imputed/{index}-{k}.png") for k in (1, 17, 20)])
        assert (draws[:, :10] == digits[index, 0, :10]).all()
        assert len({draw.tobytes() for draw in draws}) == 3


@pytest.mark.parametrize("grid", [(500,), (90, 150), (20, 40, 9)])
@pytest.mark.parametrize("share", [0.02, 0.6, 1.0])
def test_windows_fill_each_hole_once_and_see_what_came_before(grid, share):
    """Each window fills with the greatest value that it sees, so a seam would leave a zero."""
    values, window = torch.ones(2, 1, *grid), (16,) * len(grid)
    holes = torch.rand(values.shape) < share
    holes[0, :, 5:-5] = True
    holes[(..., *[0] * len(grid))] = False
    values[holes] = torch.nan

    def fill(windows, items, isolated):
        assert not windows.values[windows.seen].isnan().any()
        greatest = windows.values.where(windows.seen, 0).flatten(1).amax(1)
        return greatest.view(-1, *[1] * (1 + len(grid))).expand(windows.values.shape)

    fill_in_windows(values, holes, holes, window, fill)
    assert (values == 1).all()


def test_tiles_cover_an_item_once():
    x = torch.arange(2 * 3 * 5 * 7.0).view(2, 3, 5, 7)
    cut = tiles(x, (4, 4))
    assert torch.equal(cut[5, :, :, :3], x[1, :, :4, 4:])
    assert torch.equal(cut[~cut.isnan()].sort().values, x.flatten())


def test_the_first_guess_is_linear_interpolation_on_one_axis():
    values, seen = torch.randn(1, 1, 50), torch.rand(1, 1, 50) < 0.4
    places = np.flatnonzero(seen)
    wanted = np.interp(range(50), places, values[0, 0, places])
    assert interpolated(values, seen, torch.zeros(()))[0, 0].numpy() == pytest.approx(
        wanted, abs=1e-4
    )


def test_each_round_halves_the_lattice():
    assert lattice_round_of(torch.Size([9]), 4, "cpu").tolist() == [0, 3, 2, 3, 1, 3, 2, 3, 0]
    assert lattice_round_of(torch.Size([8, 8]), 5, "cpu").flatten().bincount().tolist() == [
        1,
        3,
        12,
        16,
        32,
    ]


def test_with_no_model_a_photograph_of_any_depth_is_filled_as_one(run):
    truth = waves(90, 70, seed=3)
    hole = np.zeros((90, 70), bool)
    hole[30:35, 5:-5] = hole[60:70, 20:30] = True
    Image.fromarray(hole).save("mask.png")
    counts = (74 + 3.4 * truth[..., 0]).astype(np.uint16)
    for picture in truth, counts:
        Image.fromarray(picture).save("in.png")
        said = run("impute", "--image", "in.png", "--mask", "mask.png", "--seed", 0)
        errors = np.asarray(Image.open("in-imputed.png")) - picture.astype(float)
        assert "as a photograph" in said and not errors[~hole].any()
        assert np.abs(errors[hole]).mean() < 0.2 * picture.std()
        assert abs(errors[hole].mean()) < 0.1 * picture.std()


def test_a_model_of_camera_counts_draws_in_their_range():
    counts = (74 + 3.4 * waves(128, 128, seed=3)[..., 0]).astype(np.uint16)[None, None]
    hole = np.arange(128)[:, None] % 32 == 16
    drawn = pyroimpute.fit(counts, steps=5, layout="patches").impute(counts, hole, seed=0)
    assert abs((drawn - counts.astype(float))[..., hole[:, 0], :].mean()) < 10


def test_a_12_bit_digit_is_completed_as_the_8_bit_one(mnist, digits, lower_half):
    deep = mnist.best_guess(digits[:4].astype(np.uint16) * 16, lower_half) / 16
    assert np.abs(deep - mnist.best_guess(digits[:4], lower_half)).mean() < 1


def test_a_small_digit_on_a_wide_page_is_completed_in_place(mnist, digits):
    ink = np.pad(digits[:8] / 255, ((0, 0), (0, 0), (5, 30), (70, 9)))
    page = 0.95 - ink * np.array([0.9, 0.8, 0.3])[:, None, None]  # a blue pen
    hole = np.broadcast_to(np.arange(63)[:, None] >= 19, (63, 107))
    errors = np.square(mnist.best_guess(page, hole) - page).sum()
    assert errors < 0.65 * np.square(page - 0.95)[..., hole].sum()
    drawn = mnist.impute(page, hole, seed=0)
    assert np.array_equal(drawn[..., ~hole], page[..., ~hole])
    assert np.abs(drawn[..., :40] - 0.95).max() < 0.01 and drawn[:, 2].min() > 0.6
    assert (drawn[:, 0, 19:] < 0.4).sum((1, 2)).min() > 5
