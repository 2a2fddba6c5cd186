"""Filling image files, in batches of like pictures."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyroimpute.errors import InputError
from pyroimpute.files.holed import HoledPicture
from pyroimpute.files.images import Picture
from pyroimpute.imputers.grid import GridImputer
from pyroimpute.randomness import part_seed
from pyroimpute.schema.grids import coded
from pyroimpute.schema.images import ImageSchema

CELLS_AT_ONCE = 1 << 21  # of completions, so that memory does not grow with their number


class Job(NamedTuple):
    file: Path
    holed: HoledPicture


@dataclass
class ImageFiller:
    imputer: GridImputer
    draws: int | None  # None is the best guess
    seed: int | None
    candidates: int | None
    calls: int = 0

    def check(self, job: Job, digits_only: bool) -> None:
        """Refuses one picture now, so that it does not spoil a batch."""
        schema = self.imputer.schema
        if not isinstance(schema, ImageSchema):
            raise InputError(f"The model is of {schema}, not of image files. Use it with --array.")
        grids = schema.read(*job.holed.arrays, any_size=True)
        if not digits_only and grids.values.shape[1] <= schema.shape[0]:
            return
        every = 1 + max(grids.values.shape) // 1024
        values, missing = (each[..., ::every, ::every] for each in (grids.values, grids.missing))
        framing = schema.frame(coded(schema.coding(values.dtype), values, missing))
        if digits_only and not framing.looks_like_ink_on_paper().all():
            raise InputError(
                f"{job.file} does not look like a digit on a plain background, and the default "
                "model knows digits only. (A dark digit needs some of its border outside the "
                "mask.) Train on such images with `pyroimpute train --data FOLDER`, or insist with "
                "--model mnist."
            )

    def completions(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, int, Picture]]:
        """Each job with the number of a draw, from 0, and that draw."""
        for batch in self._batches(jobs):
            x, missing = (
                np.stack(each) for each in zip(*(job.holed.arrays for job in batch), strict=True)
            )
            for number, filled in enumerate(self._filled(x[:, 0], missing[:, None])):
                for job, own in zip(batch, filled, strict=True):
                    yield job, number, job.holed.filled(own)

    def _filled(self, x: np.ndarray, missing: np.ndarray) -> Iterator[np.ndarray]:
        if self.draws is None:
            yield self.imputer.best_guess(x, missing, candidates=self.candidates)
            return
        lot = max(1, CELLS_AT_ONCE // x.size)
        for start in range(0, self.draws, lot):
            count, seed = min(lot, self.draws - start), part_seed(self.seed, self.calls)
            self.calls += 1
            yield from self.imputer.impute(
                x, missing, draws=count, seed=seed, candidates=self.candidates
            )

    def _batches(self, jobs: Iterable[Job]) -> Iterator[Sequence[Job]]:
        batch: list[Job] = []
        for job in jobs:
            own, first = job.holed.picture.colours, (batch or [job])[0].holed.picture.colours
            if (own.shape, own.dtype) != (first.shape, first.dtype):
                yield batch
                batch = []
            batch.append(job)
            if len(batch) * own.size * (self.draws or 1) >= CELLS_AT_ONCE // 4:
                yield batch
                batch = []
        if batch:
            yield batch
