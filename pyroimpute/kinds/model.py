"""A kind's networks, assembled into members, with the record of how they were trained."""

from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any, cast

from torch import nn

from pyroimpute.config import MAX_CANDIDATES, FullSettings, PartialSettings, whole_number
from pyroimpute.kinds.base import Schema
from pyroimpute.sampling.inference import Member
from pyroimpute.stages import CriticStage, PartialStage
from pyroimpute.stages.critic import Critic


@dataclass(frozen=True, kw_only=True)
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

    def __init__(self, schema: Schema, settings: FullSettings, ensemble_size: int) -> None:
        super().__init__()
        self.schema = schema
        self.full_settings = settings
        self.ensemble_size = ensemble_size
        self.likelihood = schema.likelihood(settings)
        self.partial_settings: PartialSettings | None = None
        self.history: list[Record] = []
        self.full = nn.ModuleList(
            schema.stage_one(self.likelihood, settings)
            for _ in range(1 if settings.shared else ensemble_size)
        )
        self.partial = nn.ModuleList()
        self.critic = nn.ModuleList()

    def add_stage_two(self, settings: PartialSettings) -> None:
        """Give every member an untrained stage two and critic, in place of any that it had."""
        latent_dim = self.full_settings.latent_dim
        context_dim = settings.context_dim
        self.partial_settings = settings
        self.history = [record for record in self.history if record.stage == "full"]
        self.partial = nn.ModuleList(
            self.schema.stage_two(full, self.likelihood, settings)
            for full in islice(cycle(self.full), self.ensemble_size)
        )
        self.critic = nn.ModuleList(
            CriticStage(
                cast(PartialStage, partial), Critic(latent_dim, context_dim, settings.critic_hidden)
            )
            for partial in self.partial
            if settings.critic_hidden
        )

    def members(self, candidates: int | None = None) -> list[Member]:
        """As `inference` takes them. Without a critic there is nothing to choose candidates by."""
        settings = cast(PartialSettings, self.partial_settings)
        candidates = settings.candidates if candidates is None else candidates
        members = [
            Member(stage, rounds=settings.rounds, mean_latents=settings.mean_latents)
            for stage in cast(list[PartialStage], self.partial)
        ]
        if whole_number("candidates", candidates, MAX_CANDIDATES) == 1 or not self.critic:
            return members
        return [
            replace(member, critic=critic.network, candidates=candidates)
            for member, critic in zip(members, cast(list[CriticStage], self.critic), strict=True)
        ]
