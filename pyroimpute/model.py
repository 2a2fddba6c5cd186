"""Everything that a model file holds: the schema, the members' stages, and how they were made."""

from dataclasses import dataclass, field
from typing import Any, cast

from torch import nn

from pyroimpute.blueprints import Schema, blueprint_for
from pyroimpute.flows import Flow
from pyroimpute.networks.critic import Critic
from pyroimpute.recipe import FullSettings, PartialSettings
from pyroimpute.stages import CriticStage, FullStage, PartialStage
from pyroimpute.stages.objective import OBJECTIVES


@dataclass(frozen=True)
class Record:
    """One finished training run, of one stage of one member."""

    stage: str
    member: int | None  # None is all of them
    data: str | None  # its name or path, where it had one
    items: int
    size: str
    seed: int
    steps: int
    seconds: float
    hardware: str
    validation: dict[str, float]
    command: str | None
    reading: dict[str, Any] = field(default_factory=dict)  # the options that the data was read with


class Model(nn.Module):
    """A member is a stage one, the stage two over it once that is added, and perhaps a critic."""

    def __init__(self, schema: Schema, settings: FullSettings, members: int) -> None:
        super().__init__()
        self.schema, self.full_settings, self.members = schema, settings, members
        self.blueprint = blueprint_for(schema, settings)
        self.partial_settings: PartialSettings | None = None
        self.history: list[Record] = []
        self.full = nn.ModuleList(
            self._full_stage() for _ in range(1 if settings.shared else members)
        )
        self.partial, self.critic = nn.ModuleList(), nn.ModuleList()

    def _full_stage(self) -> FullStage:
        settings = self.full_settings
        return FullStage(
            *self.blueprint.full_networks(settings),
            self.blueprint.likelihood,
            settings.latent_dim,
            settings.kl_weight,
        )

    def add_stage_two(self, settings: PartialSettings) -> None:
        """Give every member an untrained stage two and critic, in place of any that it had."""
        latent_dim, context_dim = self.full_settings.latent_dim, settings.context_dim
        self.partial_settings = settings
        self.history = [record for record in self.history if record.stage == "full"]
        self.partial = nn.ModuleList(
            self.blueprint.stage_two(
                cast(FullStage, self.full[member % len(self.full)]),
                *self.blueprint.partial_networks(settings, latent_dim),
                Flow(
                    latent_dim,
                    context_dim,
                    settings.flow,
                    settings.flow_depth,
                    settings.flow_hidden,
                ),
                OBJECTIVES[settings.preset],
            )
            for member in range(self.members)
        )
        self.critic = nn.ModuleList(
            CriticStage(
                cast(PartialStage, partial), Critic(latent_dim, context_dim, settings.critic_hidden)
            )
            for partial in self.partial
            if settings.critic_hidden
        )
