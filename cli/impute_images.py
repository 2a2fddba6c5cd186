"""impute --image."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from pyroimpute.errors import InputError
from pyroimpute.writing import check_output, protect_inputs

from . import options
from .options import say

if TYPE_CHECKING:
    from pyroimpute.imputer import Imputer

PACKAGED = {"photo": "a photograph", "mnist": "a handwritten digit"}
LISTED = 10  # with more images than this, their shares of holes are summed up


def impute_images(
    image: Path,
    mask: Path | None,
    invert_mask: bool,
    dilate: int,
    model: str | None,
    out: Path | None,
    draws: int | None,
    device: str,
    best_guess: bool,
    seed: int | None,
    candidates: int | None,
    sheet: Path | None,
    overwrite: bool,
) -> None:
    from pyroimpute.io.images import (
        WRITABLE,
        Picture,
        earlier_draws,
        paired_files,
        read_holed,
        write_picture,
    )

    pairs = paired_files(image, mask)
    draws = draws or 1
    out, target = _targets(image, [file for file, _ in pairs], out, draws)
    extras = [check_output(sheet, WRITABLE)] if sheet else []
    if not overwrite:
        inputs = [file for pair in pairs for file in pair]
        outputs = (target(file, number) for file, _ in pairs for number in range(draws))
        protect_inputs(inputs, chain(outputs, extras), "Choose another name, or add --overwrite.")
    numbered = draws > 1 or image.is_dir()
    stale = (
        earlier_draws(out, (file.stem for file, _ in pairs), draws, overwrite) if numbered else []
    )
    protect_inputs([file for pair in pairs for file in pair], stale, "Choose another --out.")

    from pyroimpute.api import load
    from pyroimpute.io.filling import Request
    from pyroimpute.io.image_filling import Job, Sheet, check_picture, fill_pictures, is_digit
    from pyroimpute.kinds.grid.images import ImageSchema
    from pyroimpute.randomness import some_seed

    @cache
    def imputer_named(name: str) -> "Imputer":
        ImageSchema.expect((imputer := load(name, device)).schema)
        return imputer

    def schema_named(name: str) -> ImageSchema:
        return ImageSchema.expect(imputer_named(name).schema)

    schema_named(model or "mnist")
    chosen: Counter[str] = Counter()
    request = Request(
        seed=some_seed(seed), draws=draws, best_guess=best_guess, candidates=candidates
    )
    shares = []
    page = Sheet()

    def jobs() -> Iterator[Job]:
        for file, mask_file in pairs:
            try:
                holed = read_holed(file, mask_file, invert_mask).dilated(dilate)
                share = holed.holes.mean()
                if len(pairs) <= LISTED or share in (0, 1):
                    say(f"{file}: {_describe(share)}")
                name = model or ("mnist" if is_digit(schema_named("mnist"), holed) else "photo")
                check_picture(schema_named(name), holed)
            except InputError as error:
                if not image.is_dir():
                    raise
                say(f"Skipped {file}: {error}")
                continue
            shares.append(share)
            chosen[name] += 1
            yield Job(file, holed, imputer_named(name))

    def save(job: Job, number: int, completion: Picture) -> None:
        path = target(job.file, number)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_picture(completion, path, numbered)
        if sheet:
            page.add(job.file, job.holed, completion)
        advance(1)

    with options.progress(len(pairs) * draws, "Filling", image.is_dir()) as advance:
        fill_pictures(jobs(), request, save)
    for path in stale if shares else ():
        path.unlink()
    if shares and sheet:
        write_picture(page.picture(), sheet)
    if shares and len(pairs) > LISTED:
        say(f"From {min(shares):.1%} to {max(shares):.1%} of each image's pixels are missing.")
    for name, count in () if model else chosen.items():
        say(f"Filled {count:,} as {PACKAGED[name]}, with the packaged model {name}.")
    if written := len(shares) * draws:
        say(f"Wrote {written:,} completion{'s' * (written > 1)} to {out}.")
    if failures := len(pairs) - len(shares):
        raise InputError(f"{failures} of {len(pairs)} images could not be filled.")


def _targets(
    image: Path, files: Sequence[Path], out: Path | None, draws: int
) -> tuple[Path, Callable[[Path, int], Path]]:
    """Where the output goes, and the file there for each draw of each image."""
    from pyroimpute.io.images import LOSSLESS, LOSSY, WRITABLE, by_stem

    name = f"{image.resolve().name if image.is_dir() else image.stem}-imputed"
    if draws == 1 and not image.is_dir():
        if out is None or out.is_dir():
            suffix = image.suffix if image.suffix.lower() in LOSSLESS else ".png"
            out = (out or Path()) / f"{name}{suffix}"
        if out.suffix.lower() in LOSSY:
            say("JPEG is lossy, so the observed pixels will not be exact. Use .png to keep them.")
        single = check_output(out, WRITABLE)
        return out, lambda file, number: single
    out = out or Path(name)
    if not out.is_dir() and (out.exists() or out.suffix.lower() in WRITABLE):
        raise InputError(
            f"With several draws or images --out must be a folder, not {out}. For one picture of "
            "them all, add --sheet FILE.png."
        )
    by_stem(files)  # two of one stem would be written to one name
    return out, lambda file, number: out / f"{file.stem}-{number + 1}.png"


def _describe(share: float) -> str:
    ending: dict[float, str] = {
        0: ", so the image comes back unchanged",
        1: ", so the model draws alone",
    }
    return f"{share:.1%} of the pixels are missing{ending.get(share, '')}."
