"""`pyroimpute impute`, on images and masks as people bring them."""

import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

FILES = ("--image", "digit.png", "--mask", "mask.png")


@pytest.fixture
def digit(digits):
    return Image.fromarray(digits[0, 0])


@pytest.fixture
def mask(lower_half):
    return Image.fromarray(lower_half.astype(np.uint8) * 255)


@pytest.fixture(autouse=True)
def files(clean_slate, digit, mask):
    digit.save("digit.png")
    mask.save("mask.png")


@pytest.fixture
def fill(run):
    def filled(image="digit.png", mask="mask.png", *words):
        masking = ("--mask", mask) if mask else ()
        run("impute", "--image", image, *masking, "--seed", 0, "--out", "out.png", *words)
        return np.asarray(Image.open("out.png"))

    return filled


def test_help_does_not_import_torch():
    code = (
        "import sys; from pyroimpute.cli import main\n"
        "for command in ([], *([name] for name in main.commands)):\n"
        "    main([*command, '--help'], standalone_mode=False)\n"
        "sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_one_draw_is_a_file_with_what_python_draws(run, mnist, digits, lower_half):
    assert "50.0% of the pixels are missing" in run("impute", *FILES, "--seed", 0)
    wanted = mnist.impute(digits[:1], lower_half, seed=0)[0, 0]
    assert np.array_equal(Image.open("digit-imputed.png"), wanted)
    run("impute", *FILES, "--best-guess")
    assert np.array_equal(
        Image.open("digit-imputed.png"), mnist.best_guess(digits[0, 0], lower_half)
    )


def test_several_draws_are_a_folder(run):
    run("impute", *FILES, "--draws", 3, "--seed", 0, "--sheet", "sheet.png")
    draws = [np.asarray(Image.open(f"digit-imputed/digit-{k}.png")) for k in (1, 2, 3)]
    assert len({draw.tobytes() for draw in draws}) == 3
    last_tile = np.asarray(Image.open("sheet.png"))[4:-4, -88:-4, 0]
    assert np.array_equal(last_tile[::3, ::3], draws[2])


def painted(mask):
    layer = Image.new("RGBA", mask.size)
    layer.putalpha(mask.point(lambda value: value // 3))
    return layer


MASKS = {
    "0 and 1.png": lambda mask: mask.point(lambda value: value // 255),
    "1-bit.png": lambda mask: mask.convert("1"),
    "palette.png": lambda mask: mask.convert("RGB").quantize(2),
    "red.png": lambda mask: ImageOps.colorize(mask, "black", "red"),
    "opaque.png": lambda mask: mask.convert("RGBA"),
    "16-bit.png": lambda mask: Image.fromarray(np.asarray(mask).astype(np.uint16) * 257),
    "lossy.jpg": lambda mask: mask,
    "painted in black.png": painted,
}


@pytest.mark.parametrize("name", MASKS)
def test_masks_of_any_form_give_the_same_holes(fill, mask, name):
    MASKS[name](mask).save(name)
    assert np.array_equal(fill(mask=name), fill())


def test_inverted_mask(fill, mask):
    ImageOps.invert(mask).save("inverted.png")
    assert np.array_equal(fill("digit.png", "inverted.png", "--invert-mask"), fill())


def test_transparent_pixels_are_the_holes(fill, digit, mask):
    Image.merge("RGBA", [digit, digit, digit, ImageOps.invert(mask)]).save("erased.png")
    filled = fill("erased.png", None)
    assert (filled[..., 3] == 255).all()
    assert np.abs(filled[..., 0].astype(int) - fill()).max() <= 1


IMAGES = {
    "RGB": lambda digit: digit.convert("RGB"),
    "RGBA": lambda digit: digit.convert("RGBA"),
    "LA": lambda digit: digit.convert("LA"),
    "1-bit": lambda digit: digit.point(lambda value: 255 * (value > 127)).convert("1"),
    "16-bit": lambda digit: Image.fromarray(np.asarray(digit).astype(np.uint16) * 256 + 7),
    "dark on white": ImageOps.invert,
    "blue on cream": lambda digit: ImageOps.colorize(digit, (235, 225, 200), (20, 30, 140)),
    "red on black": lambda digit: ImageOps.colorize(digit, "black", "red"),
    "large and odd": lambda digit: digit.resize((141, 202), Image.Resampling.BICUBIC),
}


def ink(pixels):
    """Any of those forms, back as a 28 x 28 digit from 0 to 1."""
    colours = np.atleast_3d(pixels).astype(np.float32)
    distance = np.abs(colours - colours[0, 0]).sum(-1)
    return np.asarray(Image.fromarray(distance / distance.max()).resize((28, 28), Image.BOX))


@pytest.mark.parametrize("name", IMAGES)
def test_images_of_any_form_get_the_clean_digits_completion(fill, digit, mask, name):
    image = IMAGES[name](digit)
    image.save("form.png")
    mask.resize(image.size, Image.Resampling.NEAREST).save("fitted.png")
    filled, top = fill("form.png", "fitted.png", "--best-guess"), image.height // 2
    assert Image.open("out.png").mode == image.mode
    assert np.array_equal(filled[:top], np.asarray(image)[:top])
    clean = ink(fill("digit.png", "mask.png", "--best-guess"))
    assert np.abs(ink(filled) - (clean > 0.5 if name == "1-bit" else clean))[14:].mean() < 0.04


def test_a_rotated_photo_is_filled_as_displayed_and_keeps_its_profile(fill, digit):
    exif = Image.Exif()
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    digit.rotate(90).convert("RGB").save("photo.jpg", exif=exif, icc_profile=profile, quality=95)
    displayed = np.asarray(ImageOps.exif_transpose(Image.open("photo.jpg")))
    assert np.array_equal(fill("photo.jpg")[:14], displayed[:14])
    assert Image.open("out.png").info["icc_profile"] == profile


def test_a_dark_digit_with_its_border_hidden_is_refused(run, fill, digit):
    ImageOps.expand(Image.new("L", (16, 16), 0), 6, 255).save("mask.png")
    assert np.array_equal(fill()[6:-6, 6:-6], np.asarray(digit)[6:-6, 6:-6])
    ImageOps.invert(digit).save("digit.png")
    assert "border" in run("impute", *FILES, fails=True)


def test_empty_and_full_masks(run, digit):
    Image.new("L", (28, 28), 0).save("mask.png")
    assert "unchanged" in run("impute", *FILES)
    assert np.array_equal(Image.open("digit-imputed.png"), digit)
    Image.new("L", (28, 28), 255).save("mask.png")
    assert "draws alone" in run("impute", *FILES, "--seed", 0)
    assert 0.03 < np.mean(Image.open("digit-imputed.png")) / 255 < 0.3


def test_a_folder_with_strays_and_a_broken_image(run, digit, mask):
    for folder, image in (("images", digit), ("masks", mask)):
        Path(folder).mkdir()
        for name in ("a.PNG", "b.bmp", "broken.png"):
            image.save(f"{folder}/{name}")
    Path("images/broken.png").write_bytes(b"not a picture")
    Path("images/Thumbs.db").touch()
    output = run("impute", "--image", "images", "--mask", "masks", "--seed", 0, fails=True)
    assert "broken.png" in output
    written = sorted(Path("images-imputed").iterdir())
    assert [path.name for path in written] == ["a-1.png", "b-1.png"]
    assert written[0].read_bytes() != written[1].read_bytes()


def deep_colour_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">2I5B", 28, 28, 16, 2, 0, 0, 0)
    rows = b"IDAT" + zlib.compress(bytes(28 * (1 + 28 * 6)))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(rows) + chunk(b"IEND")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--image", "digit.png"), "Give --mask"),
        (
            ("--image", "digit.png", "--mask", "small.png"),
            "9 x 5, but the image digit.png is 28 x 28",
        ),
        (("--image", "deep.png", "--mask", "mask.png"), "16-bit colour"),
        (("--image", "huge.png", "--mask", "mask.png"), "over the limit"),
        ((*FILES, "--out", "digit.png"), "is an input"),
        ((*FILES, "--sheet", "mask.png"), "is an input"),
        ((*FILES, "--out", "out.txt"), "End it in"),
        ((*FILES, "--out", "out.png", "--draws", 2), "must be a folder"),
        ((*FILES, "--best-guess", "--draws", 2), "one completion"),
        ((*FILES, "--model", "mask.png"), "not a pyroimpute model"),
    ],
)
def test_mistakes_name_their_cause_and_change_nothing(run, words, message):
    Image.new("L", (9, 5)).save("small.png")
    Image.new("1", (8000, 8000) if "huge.png" in words else (1, 1)).save("huge.png")
    Path("deep.png").write_bytes(deep_colour_png())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run("impute", *words, fails=True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_numbered_draws_replace_only_earlier_draws(run, examples):
    words = [
        "impute",
        "--image",
        examples / "digit.png",
        "--mask",
        examples / "mask.png",
        "--out",
        "d",
    ]
    run(*words, "--draws", 3)
    Image.new("L", (4, 4)).save("d/digit-5.png")
    run(*words, "--draws", 2)
    assert sorted(each.name for each in Path("d").iterdir()) == [
        f"digit-{k}.png" for k in (1, 2, 5)
    ]
    assert "digit-5.png" in run(*words, "--draws", 5, fails=True)
    assert Image.open("d/digit-5.png").size == (4, 4)


def test_unusual_depths_and_tags_are_exact_or_refused(run, digit):
    counts = np.asarray(digit).astype(">u2") * 16
    Path("deep.pgm").write_bytes(b"P5 28 28 4095\n" + counts.astype(">u2").tobytes())
    Path("deep.ppm").write_bytes(b"P6 28 28 65535\n" + counts.astype(">u2").repeat(3).tobytes())
    digit.save("turned.tif", tiffinfo={0x0112: 6})
    digit.save("scan.tif", dpi=(600, 600))
    for name in "deep.pgm", "scan.tif":
        run("impute", "--image", name, "--mask", "mask.png")
    assert np.array_equal(np.asarray(Image.open("deep-imputed.png"))[:14], counts[:14])
    assert Image.open("scan-imputed.tif").info["dpi"] == (600, 600)
    for name in "deep.ppm", "turned.tif":
        assert "Save it" in run("impute", "--image", name, "--mask", "mask.png", fails=True)
