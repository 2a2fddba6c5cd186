"""What an imputer does for every kind of data."""

from os import PathLike
from pathlib import Path
from typing import Any, cast

import torch
from pyro.distributions import TransformedDistribution
from torch import Generator, Tensor

from pyroimpute import inference
from pyroimpute.batch import Batch
from pyroimpute.checkpoint import save_model
from pyroimpute.errors import InputError
from pyroimpute.member import Member
from pyroimpute.model import Model
from pyroimpute.predictive import Predictive, Units
from pyroimpute.randomness import part_seed, private_generator, some_seed
from pyroimpute.recipe import MAX_CANDIDATES, PartialSettings, whole_number
from pyroimpute.stages import CriticStage, PartialStage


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

    def posterior(self, x: Any, missing: Any = None, *, member: int = 0) -> TransformedDistribution:
        """One member's q(z | observed part), with batch shape (n,). Exact at any point."""
        if member not in range(len(self.members)):
            raise InputError(f"member must be from 0 to {len(self.members) - 1}, not {member!r}.")
        return self.members[member].encode(self.as_batch(x, missing).to(self.device)).posterior

    def predictive(
        self, x: Any, missing: Any = None, *, particles: int = 100, candidates: int | None = 1
    ) -> Predictive:
        """A Pyro distribution over completions of `x`, in its units, with batch shape (n,).

        By default it is the flow's own. With `candidates=None` the critic chooses, as in `impute`.
        """
        members = self.samplers(candidates, in_rounds=False)
        observed, units = self.in_units(x, missing)
        particles = whole_number("particles", particles)
        return Predictive(members, observed.to(self.device), units, particles)

    @torch.no_grad()
    def log_prob(
        self,
        truth: Any,
        missing: Any,
        particles: int = 100,
        *,
        seed: int | None = None,
        candidates: int | None = 1,
    ) -> Any:
        """(n,): an importance-sampled lower bound on log p(missing part | the rest), in nats.

        A NaN in `truth` is neither scored nor seen. `candidates` is as for `predictive`.
        """
        (whole, units), (rest, _) = (self.in_units(truth, each, True) for each in (None, missing))
        batch = units.hiding(whole, rest.isnan()).to(self.device)
        particles = whole_number("particles", particles)
        bound = inference.log_likelihood(
            self.samplers(candidates), batch, particles, self._generator(seed)
        ) + units.log_slopes(whole, batch.hidden)
        bound = self._by_item(bound, truth)
        return bound.to(truth.device) if isinstance(truth, Tensor) else bound.cpu().numpy()

    def samplers(self, candidates: int | None = None, in_rounds: bool = True) -> list[Member]:
        """The members as `inference` takes them. Without a critic there is nothing to choose by."""
        settings = cast(PartialSettings, self.model.partial_settings)
        candidates = settings.candidates if candidates is None else candidates
        ways = {
            "rounds": settings.rounds if in_rounds else 1,
            "mean_latents": settings.mean_latents,
        }
        if whole_number("candidates", candidates, MAX_CANDIDATES) == 1 or not self.model.critic:
            return [Member(stage, None, 1, **ways) for stage in self.members]
        critics = cast(list[CriticStage], self.model.critic)
        return [Member(critic.partial, critic.network, candidates, **ways) for critic in critics]

    def as_batch(self, x: Any, missing: Any) -> Batch:
        """`x` as the networks see it."""
        raise NotImplementedError

    def in_units(self, x: Any, missing: Any, in_pieces: bool = False) -> tuple[Tensor, Units]:
        """`x` as `predictive`'s events, with NaN in the holes, and how to convert those.

        With `in_pieces`, items that the model sees through a window become several events each.
        """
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

    def _by_item(self, by_piece: Tensor, x: Any) -> Tensor:
        return by_piece

    def _generator(self, seed: int | None) -> Generator | None:
        return None if seed is None else private_generator(seed, device=self.device)
