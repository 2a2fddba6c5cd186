"""impute --image."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pyroimpute.errors import InputError
from pyroimpute.files.writing import check_output, protect_inputs

from .options import say

if TYPE_CHECKING:
    from pyroimpute.files.holed import HoledPicture
    from pyroimpute.imputers.grid import GridImputer


def impute_images(
    image: Path,
    mask: Path | None,
    invert_mask: bool,
    model: str | None,
    out: Path | None,
    draws: int,
    device: str,
    best_guess: bool,
    seed: int | None,
    candidates: int | None,
    sheet: Path | None,
    overwrite: bool,
) -> None:
    """Fill the holes in images. Observed pixels come back exactly."""
    from pyroimpute.files import sheet as sheets
    from pyroimpute.files.holed import paired_files, read_holed
    from pyroimpute.files.images import WRITABLE, write_picture

    if invert_mask and not mask:
        raise InputError("--invert-mask needs a --mask.")
    pairs = paired_files(image, mask)
    out, targets = _targets(image, [file for file, _ in pairs], out, draws)
    extras = [check_output(sheet, WRITABLE)] if sheet else []
    if not overwrite:
        inputs = [file for pair in pairs for file in pair]
        outputs = [path for paths in targets for path in paths] + extras
        protect_inputs(inputs, outputs, "Choose another name, or add --overwrite.")

    from pyroimpute.api import load_grid_imputer
    from pyroimpute.randomness import derived_seed

    imputer, rows, failures = load_grid_imputer(model or "mnist", device), [], 0
    for index, ((file, mask_file), paths) in enumerate(zip(pairs, targets, strict=True)):
        try:
            holed = read_holed(file, mask_file, invert_mask)
            say(f"{file}: {_describe(holed)}")
            if model is None:
                _require_digit(imputer, holed, file)
            # The first image keeps the seed itself, and so draws as it does in Python.
            own_seed = derived_seed(seed, index) if index and seed is not None else seed
            arrays = (
                [imputer.best_guess(*holed.arrays, candidates=candidates)]
                if best_guess
                else imputer.impute(
                    *holed.arrays, draws=draws, seed=own_seed, candidates=candidates
                )
            )
        except InputError as error:
            if not image.is_dir():
                raise
            say(f"Skipped {file}: {error}")
            failures += 1
            continue
        completions = [holed.filled(array) for array in arrays]
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for completion, path in zip(completions, paths, strict=True):
            write_picture(completion, path)
        rows += [sheets.sheet_row(holed, completions)] if sheet else []
    if sheet and rows:
        write_picture(sheets.sheet(rows), sheet)
    if written := (len(pairs) - failures) * draws:
        say(f"Wrote {written} completion{'s' * (written > 1)} to {out}.")
    if failures:
        raise InputError(f"{failures} of {len(pairs)} images could not be filled.")


def _targets(
    image: Path, files: Sequence[Path], out: Path | None, draws: int
) -> tuple[Path, list[list[Path]]]:
    """Where the output goes, and each image's files there."""
    from pyroimpute.files.images import LOSSLESS, LOSSY, WRITABLE

    name = f"{image.resolve().name if image.is_dir() else image.stem}-imputed"
    if draws == 1 and not image.is_dir():
        if out is None or out.is_dir():
            suffix = image.suffix if image.suffix.lower() in LOSSLESS else ".png"
            out = (out or Path()) / f"{name}{suffix}"
        if out.suffix.lower() in LOSSY:
            say("JPEG is lossy, so the observed pixels will not be exact. Use .png to keep them.")
        return out, [[check_output(out, WRITABLE)]]
    out = out or Path(name)
    if not out.is_dir() and (out.exists() or out.suffix.lower() in WRITABLE):
        raise InputError(
            f"With several draws or images --out must be a folder, not {out}. For one picture of "
            "them all, add --sheet FILE.png."
        )
    return out, [[out / f"{file.stem}-{k}.png" for k in range(1, draws + 1)] for file in files]


def _describe(holed: "HoledPicture") -> str:
    share = f"{holed.holes.mean():.1%} of the pixels are missing"
    if not holed.holes.any():
        return f"{share}, so the image comes back unchanged."
    return f"{share}, so the model draws alone." if holed.holes.all() else f"{share}."


def _require_digit(imputer: "GridImputer", holed: "HoledPicture", file: Path) -> None:
    framing = imputer.schema.frame(imputer.schema.read(*holed.arrays, any_size=True))
    if not framing.looks_like_ink_on_paper().all():
        raise InputError(
            f"{file} does not look like a digit on a plain background, and the default model "
            "knows digits only. (A dark digit needs some of its border outside the mask.) Train on "
            "such images with `pyroimpute train --data FOLDER`, or insist with --model mnist."
        )
