"""Which networks and likelihood each kind of data gets. pandas is imported only for tables."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from torch import Generator, Tensor, nn

from pyroimpute.holes import (
    BY_AXES,
    LEFT_FOR_LATER,
    TOKENS,
    WHOLE_IMAGES,
    in_some_channels,
    mixed_holes,
)
from pyroimpute.holes.patterns import uniform
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.networks import FullRowEncoder, PartialRowEncoder, RowDecoder
from pyroimpute.kinds.table.stage import RowStage
from pyroimpute.likelihoods import Binary, GreyCrossEntropy, Likelihood
from pyroimpute.likelihoods.continuous import Continuous
from pyroimpute.likelihoods.tokens import Tokens
from pyroimpute.networks.grid import FullGridEncoder, GridDecoder, PartialGridEncoder
from pyroimpute.networks.values import (
    FullRealEncoder,
    FullTokenEncoder,
    PartialRealEncoder,
    PartialTokenEncoder,
    RealDecoder,
    TokenDecoder,
)
from pyroimpute.recipe import FullSettings, PartialSettings, TableSize
from pyroimpute.schema.arrays import ArraySchema
from pyroimpute.schema.images import ImageSchema
from pyroimpute.stages import PartialStage
from pyroimpute.stages.objective import OBJECTIVES

if TYPE_CHECKING:
    from pyroimpute.schema.tables import TableSchema

    Schema = ImageSchema | ArraySchema | TableSchema
else:
    Schema = Any

GridSchema = ImageSchema | ArraySchema
MID_DRAW_SHARES = {1: 0.5, 2: 0.25, 3: 0.25}  # by axes: a series needs its later rounds most

Networks = tuple[nn.Module, nn.Module]  # an encoder and a decoder


class GridBlueprint:
    """Intensities, as of digits, need no adapting. Real values and tokens each have networks."""

    stage_two = PartialStage

    def __init__(self, schema: GridSchema) -> None:
        self.shape, self.picture = schema.shape, isinstance(schema, ImageSchema)
        self.windowed = schema.windowed
        self.mixture = (
            BY_AXES[len(schema.shape) - 1] if schema.windowed or not self.picture else WHOLE_IMAGES
        )
        self.likelihood: Likelihood
        self.networks: Sequence[Callable[..., nn.Module]]
        self.extras: Sequence[float] = ()
        if isinstance(schema, ImageSchema) and not schema.continuous:
            self.likelihood = Binary() if schema.binary else GreyCrossEntropy()
            self.networks = FullGridEncoder, PartialGridEncoder, GridDecoder
        elif isinstance(schema, ArraySchema) and schema.tokens:
            self.likelihood, self.extras = Tokens(len(schema.tokens)), [len(schema.tokens)]
            self.networks, self.mixture = (
                (FullTokenEncoder, PartialTokenEncoder, TokenDecoder),
                TOKENS,
            )
        else:
            self.extras = (0.5, 0.25) if self.picture else (0.0, 1.0)  # the centre and spread
            self.likelihood = Continuous(self.extras[1], schema.coded_bounds(), self.picture)
            self.networks = FullRealEncoder, PartialRealEncoder, RealDecoder

    def full_networks(self, settings: FullSettings) -> Networks:
        sizes, (encoder, _, decoder) = (
            (self.shape, settings.latent_dim, settings.networks),
            self.networks,
        )
        return encoder(*sizes, *self.extras), decoder(*sizes, *self.extras)

    def partial_networks(self, settings: PartialSettings, latent_dim: int) -> Networks:
        sizes, (_, encoder, decoder) = (self.shape, latent_dim, settings.networks), self.networks
        return encoder(*sizes, settings.context_dim, *self.extras), decoder(*sizes, *self.extras)

    def holes(self, count: int, generator: Generator, rounds: int = 1) -> Tensor:
        """Holes that suit this kind of data. With `rounds`, some are as they are in mid-draw."""
        holes = mixed_holes(count, self.shape[1:], generator, self.mixture)
        if self.shape[0] > 1 and not self.picture:
            holes = in_some_channels(holes, self.shape[0], generator)
        if rounds == 1:
            return holes
        share = MID_DRAW_SHARES[len(self.shape) - 1]
        done = (uniform(generator, count) / share * (rounds - 1)).long() + 1
        done = done.where(done < rounds, 0).view(-1, *[1] * len(self.shape))
        drawn = self.likelihood.turns(holes, rounds) < done
        if self.windowed:  # a window draws only its middle, and leaves the rest of a hole for later
            drawn = drawn & ~mixed_holes(count, self.shape[1:], generator, LEFT_FOR_LATER)
        return holes & ~drawn


class TableBlueprint:
    stage_two = RowStage

    def __init__(self, schema: "TableSchema", size: TableSize) -> None:
        self.likelihood = RowLikelihood(schema, size.components, size.blocks)
        self.layout = self.likelihood.layout

    def full_networks(self, settings: FullSettings) -> Networks:
        sizes = settings.latent_dim, cast(TableSize, settings.networks)
        return FullRowEncoder(self.layout.features, *sizes), RowDecoder(self.likelihood, *sizes)

    def partial_networks(self, settings: PartialSettings, latent_dim: int) -> Networks:
        size = cast(TableSize, settings.networks)
        if OBJECTIVES[settings.preset].literal:  # its decoder reads the latent alone
            size = replace(size, shared_decoder=True, column_hidden=0, donors=False)
        encoder = PartialRowEncoder(self.layout, latent_dim, size)
        return encoder, RowDecoder(self.likelihood, latent_dim, size)


def blueprint_for(schema: Schema, settings: FullSettings) -> GridBlueprint | TableBlueprint:
    if isinstance(schema, GridSchema):
        return GridBlueprint(schema)
    return TableBlueprint(schema, cast(TableSize, settings.networks))


def schema_from_settings(kind: str, saved: dict[str, Any]) -> Schema:
    if kind == "table":
        from pyroimpute.schema.tables import TableSchema

        return TableSchema.from_settings(saved)
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
    return {"image": ImageSchema, "array": ArraySchema}[kind](**fields)
