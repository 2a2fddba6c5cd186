"""Everything that a model file holds: the schema, the members' stages, and how they were made."""

from dataclasses import dataclass
from typing import cast

from torch import nn

from pyroimpute.flows import Flow
from pyroimpute.likelihoods import Binary, GreyCrossEntropy
from pyroimpute.networks.critic import Critic
from pyroimpute.networks.grid import FullGridEncoder, GridDecoder, PartialGridEncoder
from pyroimpute.recipe import FullSettings, PartialSettings
from pyroimpute.schema.images import ImageSchema
from pyroimpute.stages import CriticStage, FullStage, PartialStage
from pyroimpute.stages.objective import OBJECTIVES


@dataclass(frozen=True)
class Record:
    """One finished training run, of one stage of one member."""

    stage: str
    member: int
    data: str | None  # its name or path, where it had one
    items: int
    size: str
    seed: int
    steps: int
    seconds: float
    hardware: str
    validation: dict[str, float]
    command: str | None


class Model(nn.Module):
    """A member is a stage one, the stage two over it once that is added, and perhaps a critic."""

    def __init__(self, schema: ImageSchema, settings: FullSettings, members: int) -> None:
        super().__init__()
        self.schema, self.full_settings = schema, settings
        self.partial_settings: PartialSettings | None = None
        self.history: list[Record] = []
        self.full = nn.ModuleList(self._full_stage() for _ in range(members))
        self.partial, self.critic = nn.ModuleList(), nn.ModuleList()

    def _full_stage(self) -> FullStage:
        settings = self.full_settings
        sizes = (self.schema.shape, settings.latent_dim, settings.networks)
        return FullStage(
            FullGridEncoder(*sizes),
            GridDecoder(*sizes),
            Binary() if self.schema.binary else GreyCrossEntropy(),
            settings.latent_dim,
            settings.kl_weight,
        )

    def add_stage_two(self, settings: PartialSettings) -> None:
        """Give every member an untrained stage two and critic, in place of any that it had."""
        latent_dim, context_dim = self.full_settings.latent_dim, settings.context_dim
        sizes = (self.schema.shape, latent_dim, settings.networks)
        self.partial_settings = settings
        self.history = [record for record in self.history if record.stage == "full"]
        self.partial = nn.ModuleList(
            PartialStage(
                cast(FullStage, full),
                PartialGridEncoder(*sizes, context_dim),
                GridDecoder(*sizes),
                Flow(
                    latent_dim,
                    context_dim,
                    settings.flow,
                    settings.flow_depth,
                    settings.flow_hidden,
                ),
                OBJECTIVES[settings.preset],
            )
            for full in self.full
        )
        self.critic = nn.ModuleList(
            CriticStage(
                cast(PartialStage, partial), Critic(latent_dim, context_dim, settings.critic_hidden)
            )
            for partial in self.partial
            if settings.critic_hidden
        )
