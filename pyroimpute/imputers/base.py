"""What an imputer does for every kind of data."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from pyro.distributions import TransformedDistribution
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.checkpoint import save_model
from pyroimpute.errors import InputError
from pyroimpute.member import Member
from pyroimpute.model import Model
from pyroimpute.predictive import Predictive
from pyroimpute.randomness import part_seed, private_generator, some_seed
from pyroimpute.recipe import MAX_CANDIDATES, PartialSettings, whole_number
from pyroimpute.sampler import Sampler
from pyroimpute.stages import CriticStage, PartialStage

MAX_QUANTILE_DRAWS = 9999


class Imputer:
    """A trained model. Get one from `fit` or `load`.

    A value of `x` is missing where it is NaN, or where `missing` is True. What goes in comes out:
    an array, a tensor or a DataFrame, with the observed values exact.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.members = cast(list[PartialStage], list(model.partial))

    def __repr__(self) -> str:
        latent_dim = self.model.full_settings.latent_dim
        return f"Imputer({self.model.schema}; latent_dim={latent_dim}, members={len(self.members)})"

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write one safetensors file. A file already there is kept unless `overwrite` is set."""
        save_model(self.model, Path(path).expanduser(), overwrite)

    @torch.no_grad()
    def impute(
        self,
        x: Any,
        missing: Any = None,
        *,
        draws: int | None = None,
        seed: int | None = None,
        candidates: int | None = None,
    ) -> Any:
        """One random completion like `x`. With `draws`, (draws, *x.shape) or a list of DataFrames.

        With a seed, torch's own random state is neither used nor changed. The critic chooses each
        draw from `candidates` latents: by default the model's number, and 1 is the flow alone.
        """
        count = 1 if draws is None else whole_number("draws", draws)
        completions = self._draws(x, missing, self.samplers(candidates), count, seed)
        return completions[0] if draws is None else completions

    @torch.no_grad()
    def impute_part(
        self,
        x: Any,
        missing: Any = None,
        *,
        seed: int,
        part: int,
        draw: int = 0,
        candidates: int | None = None,
    ) -> Any:
        """One completion of one part of a larger data set, such as a partition or a chunk.

        The parts get independent random numbers, and all the parts of a draw get one member.
        """
        member, own_seed = self._turn(self.samplers(candidates), some_seed(seed), draw, part)
        return self._draws(x, missing, [member], 1, own_seed)[0]

    @torch.no_grad()
    def best_guess(self, x: Any, missing: Any = None, *, candidates: int | None = None) -> Any:
        """Means and most likely labels, like `x`: least error, but less varied than real data."""
        return self._best_guess(x, missing, self.samplers(candidates))

    @torch.no_grad()
    def quantiles(
        self,
        x: Any,
        levels: float | Sequence[float],
        missing: Any = None,
        *,
        draws: int = 199,
        seed: int = 0,
        candidates: int | None = None,
    ) -> Any:
        """For each level a result like `x`, laid out as `impute` lays out draws.

        Each hole holds that quantile of its own `draws`. A label's holds the likeliest label.
        """
        listed: list[Any] = np.ravel(levels).tolist()
        if not listed or not all(isinstance(each, float) and 0 < each < 1 for each in listed):
            raise InputError(f"The levels must be numbers between 0 and 1, not {levels!r}.")
        # An extreme level needs enough draws for one of them to lie there.
        rarest = min(min(each, 1 - each) for each in listed)
        count = max(whole_number("draws", draws), min(MAX_QUANTILE_DRAWS, round(1 / rarest) - 1))
        members, generator = self.samplers(candidates), self._generator(seed)
        results = self._quantiles(x, missing, members, listed, count, generator)
        return results[0] if np.ndim(levels) == 0 else results

    def posterior(self, x: Any, missing: Any = None, *, member: int = 0) -> TransformedDistribution:
        """One member's q(z | observed part), with batch shape (n,). Exact at any point."""
        stage = self._member(member).stage
        return stage.encode(self.as_batch(x, missing).to(self.device)).posterior

    def decode(self, z: Any, x: Any, missing: Any = None, *, member: int = 0) -> Predictive:
        """The distribution over completions of `x` given latents (..., n, latent_dim).

        They are that member's, as from `posterior`. Its `log_prob` is exact.
        """
        chosen, latents = self._member(member), torch.as_tensor(z, device=self.device).float()
        observed, sampler = self.events(x, missing, [chosen], own_size=True)
        shape = (len(observed), self.model.full_settings.latent_dim)
        items = latents.shape[-2] if latents.dim() > 1 else 1
        if latents.shape[-1:] != shape[1:] or (1 not in (items, shape[0]) and items != shape[0]):
            raise InputError(
                f"z must be shaped (..., {shape[0]}, {shape[1]}), not {tuple(latents.shape)}."
            )
        latents = latents.expand(torch.broadcast_shapes(latents.shape, shape))
        return Predictive(sampler, observed.to(self.device), 1, latents)

    def predictive(
        self, x: Any, missing: Any = None, *, particles: int = 100, candidates: int | None = 1
    ) -> Predictive:
        """What `impute` draws from, as a Pyro distribution in the units of `x`, batch shape (n,).

        By default it is the flow's own. With `candidates=None` the critic chooses, as in `impute`.
        """
        observed, sampler = self.events(x, missing, self.samplers(candidates))
        return Predictive(sampler, observed.to(self.device), whole_number("particles", particles))

    def log_prob(
        self,
        truth: Any,
        missing: Any = None,
        particles: int = 100,
        *,
        seed: int | None = None,
        candidates: int | None = 1,
    ) -> Any:
        """(n,): log p(missing part | the rest) in nats, or without a mask that of whole items.

        A NaN in `truth` is neither scored nor seen. It is `predictive`'s `log_prob`, unless a seed
        asks for importance samples of each item's own. A tensor's result has gradients.
        """
        with torch.set_grad_enabled(torch.is_grad_enabled() and isinstance(truth, Tensor)):
            whole, holes, sampler = self.scored_events(truth, missing, self.samplers(candidates))
            particles, generator = whole_number("particles", particles), self._generator(seed or 0)
            total = sampler.log_prob(whole, holes, particles, generator, shared=seed is None)
        return (
            total.to(truth.device, whole.dtype)
            if isinstance(truth, Tensor)
            else total.cpu().numpy()
        )

    def samplers(self, candidates: int | None = None) -> list[Member]:
        """The members as `inference` takes them. Without a critic there is nothing to choose by."""
        settings = cast(PartialSettings, self.model.partial_settings)
        candidates = settings.candidates if candidates is None else candidates
        ways = {
            "rounds": settings.rounds,
            "mean_latents": settings.mean_latents,
        }
        if whole_number("candidates", candidates, MAX_CANDIDATES) == 1 or not self.model.critic:
            return [Member(stage, None, 1, **ways) for stage in self.members]
        critics = cast(list[CriticStage], self.model.critic)
        return [Member(critic.partial, critic.network, candidates, **ways) for critic in critics]

    def as_batch(self, x: Any, missing: Any) -> Batch:
        """`x` as the networks see it."""
        raise NotImplementedError

    def events(
        self, x: Any, missing: Any, members: list[Member], own_size: bool = False
    ) -> tuple[Tensor, Sampler]:
        """`x` as `predictive`'s events, with NaN in the holes, and their distribution."""
        raise NotImplementedError

    def scored_events(
        self, truth: Any, missing: Any, members: list[Member], tiled: bool = False
    ) -> tuple[Tensor, Tensor, Sampler]:
        """Events with their truth, the cells that `missing` marks or else all, and the sampler.

        With `tiled`, items that the model sees through a window become several events each.
        """
        raise NotImplementedError

    def _quantiles(
        self,
        x: Any,
        missing: Any,
        members: list[Member],
        levels: Sequence[float],
        count: int,
        generator: Generator | None,
    ) -> Any:
        raise NotImplementedError

    def _draws(
        self, x: Any, missing: Any, members: list[Member], count: int, seed: int | None
    ) -> Any:
        raise NotImplementedError

    def _best_guess(self, x: Any, missing: Any, members: list[Member]) -> Any:
        raise NotImplementedError

    @staticmethod
    def _turn(members: list[Member], seed: int, draw: int, part: int) -> tuple[Member, int | None]:
        """The member whose turn that draw is, and a seed for that part of it."""
        return members[(seed + draw) % len(members)], part_seed(seed, draw, part)

    def _member(self, member: int) -> Member:
        if member not in range(len(self.members)):
            raise InputError(f"member must be from 0 to {len(self.members) - 1}, not {member!r}.")
        return self.samplers(1)[member]

    def _generator(self, seed: int | None) -> Generator | None:
        return None if seed is None else private_generator(seed, device=self.device)
