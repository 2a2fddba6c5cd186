"""Which networks and likelihood each kind of data gets. pandas is imported only for tables."""

from typing import TYPE_CHECKING, Any, cast

from torch import nn

from pyroimpute.likelihoods import Binary, GreyCrossEntropy
from pyroimpute.likelihoods.rows import RowLikelihood
from pyroimpute.networks.grid import FullGridEncoder, GridDecoder, PartialGridEncoder
from pyroimpute.networks.table import (
    FullTableEncoder,
    PartialTableEncoder,
    RowFeatures,
    TableDecoder,
)
from pyroimpute.recipe import FullSettings, GridSize, PartialSettings, TableSize
from pyroimpute.schema.images import ImageSchema

if TYPE_CHECKING:
    from pyroimpute.schema.tables import TableSchema

    Schema = ImageSchema | TableSchema
else:
    Schema = Any

Networks = tuple[nn.Module, nn.Module]  # an encoder and a decoder


class GridBlueprint:
    def __init__(self, schema: ImageSchema) -> None:
        self.shape = schema.shape
        self.likelihood = Binary() if schema.binary else GreyCrossEntropy()

    def full_networks(self, settings: FullSettings) -> Networks:
        sizes = self.shape, settings.latent_dim, cast(GridSize, settings.networks)
        return FullGridEncoder(*sizes), GridDecoder(*sizes)

    def partial_networks(self, settings: PartialSettings, latent_dim: int) -> Networks:
        sizes = self.shape, latent_dim, cast(GridSize, settings.networks)
        return PartialGridEncoder(*sizes, settings.context_dim), GridDecoder(*sizes)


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
    if isinstance(schema, ImageSchema):
        return GridBlueprint(schema)
    return TableBlueprint(schema, cast(TableSize, settings.networks))


def schema_from_settings(kind: str, saved: dict[str, Any]) -> Schema:
    if kind == "table":
        from pyroimpute.schema.tables import TableSchema

        return TableSchema.from_settings(saved)
    return ImageSchema(tuple(saved["shape"]), saved["binary"], saved["background"])
