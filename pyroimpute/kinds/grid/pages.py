"""A figure that is small or off centre on its page, for a model that knows it only framed.

With part of it hidden, its frame is unknown too. So squares round the seen ink are weighted by how
like a figure the model finds what they hold, and a draw first chooses one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.kinds.grid.encoding import MIN_CONTRAST
from pyroimpute.kinds.grid.sampler import GridSampler
from pyroimpute.randomness import private_generator
from pyroimpute.sampling import inference
from pyroimpute.sampling.inference import Member

INK = 0.4  # of the boldest shade
THINNEST = 0.06  # a stroke's width over the side of a page that is already its figure's frame
MARGIN = 0.11  # of a frame's side, which ink stays out of
SIDES = (1.4, 1.65, 1.95, 2.3, 2.7)  # over the seen ink's extent
PLACES = 5  # along each axis
# Scores are of unlike pixels, so they are tempered, and a frame that shrinks the ink pays for it.
TEMPERATURE = 4.0
SHRINKING_COST = 20.0
AVERAGED_FRAMES = 16


class Page:
    """One image, as shades from 0 for its paper to 1 for its boldest ink."""

    def __init__(self, codes: Tensor, seen: Tensor) -> None:
        self.seen = seen
        self.paper = codes[:, seen].median(1).values[:, None]
        offsets = (codes.flatten(1) - self.paper).where(seen.flatten(), 0)
        self.ink = offsets[:, offsets.square().sum(0).argmax(), None]
        shades = (offsets * self.ink).sum(0) / self.ink.square().sum().clamp(min=1e-9)
        self.shades = shades.clamp(0, 1).view(seen.shape)
        self.marks = (self.shades > INK).nonzero().float()

    def needs_a_frame(self) -> bool:
        if self.ink.abs().max() < MIN_CONTRAST or not 5 <= len(self.marks) < self.seen.sum() / 3:
            return False
        sides = torch.tensor(self.seen.shape)
        inked = self.shades > INK
        outline = sum(inked.diff(dim=axis).sum() for axis in (0, 1))
        is_thin = 2.5 * len(self.marks) / outline < THINNEST * sides.max()
        is_aside = ((self.marks / sides - 0.5).abs() > 0.5 - MARGIN / 2).any()
        return bool(is_thin or is_aside)

    def frames(self) -> Tensor:
        """(count, 3): each one's side, and the row and column of its centre."""
        first, last = self.marks.amin(0), self.marks.amax(0) + 1
        sides = (last - first).max() * torch.tensor(SIDES)
        shares = torch.cartesian_prod(*[torch.linspace(0, 1, PLACES)] * 2)[:, None]
        reach = (0.5 - MARGIN) * sides[:, None]
        centres = torch.lerp(last - reach, first + reach, shares)
        return torch.cat([sides.expand(len(shares), -1)[..., None], centres], -1).flatten(0, 1)

    def framed(self, frames: Tensor, shape: tuple[int, ...]) -> Batch:
        """Beyond the page there is plain paper."""
        planes = torch.stack([self.shades, (~self.seen).float()])[None]
        shrink = max(1, int(frames[:, 0].min()) // (2 * shape[-1]))
        planes = F.avg_pool2d(planes, shrink, ceil_mode=True)
        axes = [(torch.arange(2 * side) + 0.5) / (2 * side) - 0.5 for side in shape[1:]]
        points = frames[:, None, 1:] + frames[:, None, :1] * torch.cartesian_prod(*axes)
        grid = (2 * points / shrink / torch.tensor(planes.shape[2:]) - 1).flip(-1)
        cells = F.grid_sample(planes, grid[None], "nearest", align_corners=False)[0]
        shades, hidden = F.avg_pool2d(cells.unflatten(2, (len(axes[0]), -1)), 2)[:, :, None]
        return Batch.hiding(
            (shades / (1 - hidden).clamp(min=0.1)).clamp(0, 1) * (hidden <= 0.25), hidden > 0.25
        )

    def restored(self, figures: Tensor, frames: Tensor, holes: Tensor) -> Tensor:
        """(count, channels, holes): the page's codes, from a figure in each frame."""
        points = 2 * (holes.nonzero() + 0.5 - frames[:, None, 1:]) / frames[:, None, :1]
        shades = F.grid_sample(figures, points.flip(-1)[:, None], align_corners=False)[:, :, 0]
        return self.paper + self.ink * shades


@dataclass(frozen=True)
class PageSampler(GridSampler):
    """For a model of white figures on black. Images of its own size are taken as framed."""

    def draw(
        self,
        values: Tensor,
        holes: Tensor,
        count: int,
        generator: Generator | None,
        latents: Tensor | None = None,
    ) -> Tensor:
        drawn = super().draw(values, holes, count, generator, latents)
        for item, page, frames, batch, weights in self._pages(values, holes):
            chosen = torch.multinomial(weights, count, True, generator=generator)
            figures = inference.draw(self.members, batch[chosen], 1, generator)[0].cpu()
            own = holes[item].any(0).cpu()
            for completion, figure, frame in zip(drawn, figures, frames[chosen.cpu()], strict=True):
                self._put(
                    completion[item], page.restored(figure[None], frame[None], own)[0], holes[item]
                )
        return drawn

    def mean(self, values: Tensor, holes: Tensor, latents: Tensor | None = None) -> Tensor:
        means = super().mean(values, holes, latents)
        members = [replace(each, mean_latents=8) for each in self.members]
        for item, page, frames, batch, weights in self._pages(values, holes):
            weights, best = weights.topk(AVERAGED_FRAMES)
            figures = inference.mean(members, batch[best]).cpu()
            own = holes[item].any(0).cpu()
            parts = zip(figures, frames[best.cpu()], (weights / weights.sum()).cpu(), strict=True)
            codes = sum(
                share * page.restored(figure[None], frame[None], own)[0]
                for figure, frame, share in parts
            )
            self._put(means[item], cast(Tensor, codes), holes[item])
        return means

    def _put(self, image: Tensor, codes: Tensor, holes: Tensor) -> None:
        fills = self.coding.decode(codes[None].to(image.device), image.dtype)[0]
        anywhere = holes.any(0)
        image[:, anywhere] = fills.where(holes[:, anywhere], image[:, anywhere])

    def _pages(
        self, values: Tensor, holes: Tensor
    ) -> Iterator[tuple[int, Page, Tensor, Batch, Tensor]]:
        """Those that need a frame, each with its frames, what they hold, and their weights."""
        if values.dtype == torch.uint16 or values.shape[-2:] == self.schema.shape[1:]:
            return  # the first comes here again as whole numbers that torch can work with
        for item, own in enumerate(holes.any(1).cpu()):
            if not own.any() or own.all():
                continue
            page = Page(self.coding.encode(values[item, None])[0].cpu(), ~own)
            if page.needs_a_frame():
                batch = page.framed(frames := page.frames(), self.schema.shape).to(self.device)
                yield item, page, frames, batch, self._weights(batch, frames[:, 0].to(self.device))

    def _weights(self, batch: Batch, sides: Tensor) -> Tensor:
        members = [Member(each.stage) for each in self.members]
        seen = Batch(batch.values, torch.zeros_like(batch.seen), batch.seen)
        generator = private_generator(0, device=self.device)
        scores = inference.log_likelihood(members, seen, 4, generator, shared=True)
        # A grey pixel costs something even when it is foreseen exactly.
        scores += (
            (torch.special.entr(batch.values) + torch.special.entr(1 - batch.values))
            .flatten(1)
            .sum(1)
        )
        return ((scores - SHRINKING_COST * sides.log()) / TEMPERATURE).softmax(0)
