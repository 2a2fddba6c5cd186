"""Dense networks that read a whole row at once."""

from collections.abc import Sequence
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyroimpute.batch import Batch
from pyroimpute.kinds.table.chain import Chain, ColumnNetworks, RowStructure
from pyroimpute.kinds.table.donors import DonorWeights
from pyroimpute.kinds.table.families import Numbers
from pyroimpute.kinds.table.features import RowFeatures
from pyroimpute.kinds.table.gaussian import Conditional, RowGaussian
from pyroimpute.kinds.table.hyperparameters import TableSize
from pyroimpute.kinds.table.likelihood import RowLikelihood, RowOutput
from pyroimpute.kinds.table.survey import Components
from pyroimpute.layers import GatedBlock, location_and_scale, unconstrained_scale, zeroed
from pyroimpute.stages import PartialStage
from pyroimpute.stages.partial import Encoding, PyroGuide, PyroModel

UNIT_SCALE = float(unconstrained_scale(torch.ones((), device="cpu")))


def _blocks(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(GatedBlock(width) for _ in range(count)))


class FullRowEncoder(nn.Module):
    """Stage one's encoder: whole rows to a Gaussian's location and scale."""

    def __init__(self, features: RowFeatures, latent_dim: int, size: TableSize) -> None:
        super().__init__()
        self.features = features
        self.embed = nn.Linear(features.width + features.long_width, size.hidden)
        self.blocks = _blocks(size.hidden, size.encoder_blocks)
        self.head = nn.Linear(size.hidden, 2 * latent_dim)

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return self.encode(torch.cat([self.features(values), self.features.long_labels(values)], 1))

    def encode(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The long labels' one-hot vectors may be left off."""
        weight = self.embed.weight[:, : features.shape[1]]
        embedded = torch.addmm(self.embed.bias, features, weight.T)
        return location_and_scale(self.head(self.blocks(embedded)))

    @torch.no_grad()
    def start_at(self, components: Components) -> None:
        """The blocks start as the identity, so the first and last layers can hold a linear map."""
        width, count = components.projection.shape
        self.embed.weight[:count] = 0
        self.embed.weight[:count, :width] = components.projection.T
        self.embed.bias[:count] = -components.mean @ components.projection
        zeroed(self.head)
        self.head.weight[:count].fill_diagonal_(1)
        scales = self.head.bias.chunk(2)[1].fill_(UNIT_SCALE)
        scales[:count] = unconstrained_scale(components.scale)


class PartialRowEncoder(nn.Module):
    """Stage two's encoder. Its last features are both the flow's context and the decoder's skip.

    The flow works where the Gaussian's latent is standard normal, so it starts at that Gaussian.
    """

    gains: Tensor

    def __init__(self, structure: RowStructure, latent_dim: int, size: TableSize) -> None:
        super().__init__()
        self.features = features = structure.features
        self.gaussian = RowGaussian(structure.slots, latent_dim)
        self.register_buffer("gains", torch.ones(features.columns))
        self.embed = nn.Linear(features.width + features.long_width + features.columns, size.hidden)
        self.blocks = _blocks(size.hidden, size.encoder_blocks)
        self.head = nn.Linear(size.hidden, 2 * latent_dim)
        zeroed(self.head)
        self.head.bias.data[latent_dim:].fill_(UNIT_SCALE)

    def forward(
        self, values: Tensor, seen: Tensor, hidden: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Conditional]:
        marks = self.features.marks
        gains = self.gains.view(-1, self.features.columns)[0]
        conditional = self.gaussian(self.features(values), marks(seen), marks(hidden))
        guess = conditional.mean(conditional.latent.loc)
        inputs = [guess * marks(gains), self.features.long_labels(values, seen), ~seen * gains]
        summary = self.blocks(self.embed(torch.cat(inputs, 1)))
        return *location_and_scale(self.head(summary)), summary, conditional


class RowDecoder(nn.Module):
    """Latents (..., n, latent_dim) to the parameters of every cell's distribution."""

    def __init__(self, likelihood: RowLikelihood, latent_dim: int, size: TableSize) -> None:
        super().__init__()
        self.structure = likelihood.structure
        self.chained = size.chained
        self.shared = size.shared_decoder
        self.heads = nn.ModuleList()
        self.columns = nn.ModuleList()
        if size.shared_decoder:
            self.embed = nn.Linear(latent_dim, size.hidden)
            self.blocks = _blocks(size.hidden, size.decoder_blocks)
        self.context = nn.Linear(size.hidden, size.column_context) if size.column_context else None
        self.donors = DonorWeights(self.structure.features.columns) if size.donors else None
        for family in likelihood.families:
            last: nn.Module
            if size.column_hidden:
                self.columns.append(networks := ColumnNetworks(family.columns, family.size, size))
                last = networks.head
            if size.shared_decoder:
                self.heads.append(
                    last := zeroed(nn.Linear(size.hidden, family.columns * family.size))
                )
            if isinstance(family, Numbers):
                family.spread_components(last.get_parameter("bias").data)

    def forward(self, latent: Tensor, skips: Sequence[Any] = ()) -> RowOutput:
        """`skips` are the encoder's summary, its Gaussian, and the batch."""
        parts = []
        context = latent.flatten(0, -2)[:, :0]
        if self.shared:
            features = self.embed(latent)
            features = self.blocks(features + skips[0] if skips else features).flatten(0, -2)
            parts = [head(features) for head in self.heads]
            context = self.context(features) if self.context else context
        if not skips:
            return RowOutput(latent.shape[:-1], parts, None)
        chain = Chain(
            self.structure, skips[1], skips[2], latent, context, self.columns, self.chained
        )
        return RowOutput(latent.shape[:-1], parts, chain, self.donors)

    @torch.no_grad()
    def start_at(self, components: Components) -> None:
        count = components.loadings.shape[1]
        numbers = self.structure.features.numbers
        self.embed.weight[:count].zero_().fill_diagonal_(1)
        self.embed.bias[:count] = 0
        if numbers:
            weight, bias = (each.unflatten(0, (numbers, -1)) for each in self.heads[0].parameters())
            weight[:, 0, :count] = components.loadings[:numbers]
            bias[:, 0] = components.mean[:numbers]
            bias[:, 1] = components.noise[:numbers].log() / 2


class RowStage(PartialStage):
    """Stage two for a table, whose flow and decoder both start from the row's Gaussian."""

    def encode(self, batch: Batch) -> Encoding:
        loc, scale, context, conditional = self.encoder(batch.values, batch.seen, batch.hidden)
        skips = [context, conditional, batch]
        if self.objective.literal:
            context = torch.zeros_like(context)
            skips = []
        base = dist.Normal(loc, scale, validate_args=False).to_event(1)
        transforms = [*self.flow(context), conditional.latent]
        return Encoding(dist.TransformedDistribution(base, transforms), context, skips)

    def _terms(self, model: PyroModel, guide: PyroGuide, batch: Batch) -> dict[str, Tensor]:
        # With nothing hidden, the flow would only be learning the stand-ins that it drew.
        informative = batch.hidden.any(1)
        return {
            name: term * informative for name, term in super()._terms(model, guide, batch).items()
        }
