"""Which networks and likelihood each kind of data gets. pandas is imported only for tables."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from torch import Generator, Tensor, nn

from pyroimpute.holes import BY_AXES, TOKENS, WHOLE_IMAGES, in_some_channels, mixed_holes
from pyroimpute.holes.patterns import uniform
from pyroimpute.likelihoods import Binary, GreyCrossEntropy, Likelihood
from pyroimpute.likelihoods.continuous import Continuous
from pyroimpute.likelihoods.rows import RowLikelihood
from pyroimpute.likelihoods.tokens import Tokens
from pyroimpute.networks.grid import FullGridEncoder, GridDecoder, PartialGridEncoder
from pyroimpute.networks.table import (
    FullTableEncoder,
    PartialTableEncoder,
    RowFeatures,
    TableDecoder,
)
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

if TYPE_CHECKING:
    from pyroimpute.schema.tables import TableSchema

    Schema = ImageSchema | ArraySchema | TableSchema
else:
    Schema = Any

GridSchema = ImageSchema | ArraySchema
MID_DRAW_SHARE = 0.25
Networks = tuple[nn.Module, nn.Module]  # an encoder and a decoder


class GridBlueprint:
    """Intensities, as of digits, need no adapting. Real values and tokens each have networks."""

    def __init__(self, schema: GridSchema) -> None:
        self.shape, self.picture = schema.shape, isinstance(schema, ImageSchema)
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
            self.likelihood = Continuous(self.extras[1], self.picture)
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
        done = (uniform(generator, count) / MID_DRAW_SHARE * (rounds - 1)).long() + 1
        done = done.where(done < rounds, 0).view(-1, *[1] * len(self.shape))
        return holes & (self.likelihood.turns(holes, rounds) >= done)


class TableBlueprint:
    def __init__(self, schema: "TableSchema", size: TableSize) -> None:
        self.likelihood = RowLikelihood(schema.scales, schema.label_counts, size.components)
        self.features = RowFeatures(len(schema.scales), list(map(len, schema.label_counts)))

    def full_networks(self, settings: FullSettings) -> Networks:
        sizes = settings.latent_dim, cast(TableSize, settings.networks)
        return FullTableEncoder(self.features, *sizes), TableDecoder(self.likelihood, *sizes)

    def partial_networks(self, settings: PartialSettings, latent_dim: int) -> Networks:
        sizes = latent_dim, cast(TableSize, settings.networks)
        return PartialTableEncoder(self.features, *sizes), TableDecoder(self.likelihood, *sizes)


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
