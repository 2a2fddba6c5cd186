"""A kind's networks, assembled into members, with the record of how they were trained."""

import hashlib
import os
import shlex
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import PurePath
from typing import Any, cast

from torch import nn

from pyroimpute.config import MAX_CANDIDATES, FullSettings, PartialSettings, whole_number
from pyroimpute.kinds.base import Schema
from pyroimpute.sampling.inference import Member
from pyroimpute.stages import CriticStage, PartialStage
from pyroimpute.stages.critic import Critic

PATH_OPTIONS = ("--data", "--mask", "--full")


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
    data_digest: str | None = None  # of the data's path, which a model file does not hold

    def without_paths(self) -> "Record":
        """A path may name a person or a client, so only each file's own name is kept."""

        def bare(word: str) -> str:
            return PurePath(word).name if os.sep in word else word

        words = shlex.split(self.command or "")
        pairs = zip(["", *words], words, strict=False)
        mask = {"mask": bare(self.reading["mask"])} if self.reading.get("mask") else {}
        return replace(
            self,
            data=self.data and bare(self.data),
            data_digest=self.data_digest or (self.data and _digest(self.data)),
            command=shlex.join(bare(word) if flag in PATH_OPTIONS else word for flag, word in pairs)
            or None,
            reading=self.reading | mask,
        )

    def is_of(self, data: str) -> bool:
        return data == self.data or _digest(data) == self.data_digest


def _digest(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:12]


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
