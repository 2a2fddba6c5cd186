"""The imputer for images."""

from typing import Any, cast

from torch import Tensor

from pyroimpute import inference
from pyroimpute.batch import Batch
from pyroimpute.imputers.base import Imputer
from pyroimpute.member import Member
from pyroimpute.predictive import Units
from pyroimpute.schema.images import ImageSchema
from pyroimpute.schema.pixels import PixelUnits


class GridImputer(Imputer):
    """Images are (n, channels, height, width): floats in [0, 1], unsigned integers or booleans."""

    @property
    def schema(self) -> ImageSchema:
        return cast(ImageSchema, self.model.schema)

    def as_batch(self, x: Any, missing: Any) -> Batch:
        return self.schema.frame(self.schema.read(x, missing, any_size=True)).batch

    def in_units(self, x: Any, missing: Any) -> tuple[Tensor, Units]:
        pixels = self.schema.read(x, missing)
        observed = pixels.values if pixels.values.is_floating_point() else pixels.values.float()
        observed = observed.masked_fill(pixels.missing, float("nan"))
        if pixels.user_shape[-3:] != self.schema.shape or len(pixels.user_shape) == 3:
            observed = observed.squeeze(1)  # grey images that came without a channel axis
        return observed, PixelUnits(self.schema.shape, pixels.white)

    def _draws(
        self, x: Any, missing: Any, members: list[Member], count: int, seed: int | None
    ) -> Any:
        pixels = self.schema.read(x, missing, any_size=True)
        framing = self.schema.frame(pixels)
        drawn = inference.draw(members, framing.batch.to(self.device), count, self._generator(seed))
        completions = pixels.values.new_empty((count, *pixels.values.shape))
        for completion, values in zip(completions, drawn.cpu(), strict=True):
            completion.copy_(pixels.filled(framing.restore(values)))
        return pixels.like_input(completions)

    def _best_guess(self, x: Any, missing: Any, members: list[Member]) -> Any:
        pixels = self.schema.read(x, missing, any_size=True)
        framing = self.schema.frame(pixels)
        mean = inference.mean(members, framing.batch.to(self.device))
        return pixels.like_input(pixels.filled(framing.restore(mean.cpu())))
