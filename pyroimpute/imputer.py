"""The trained model as Python users hold it, for every kind of data."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from pyro.distributions import TransformedDistribution
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.checkpoint import save_model
from pyroimpute.config import whole_number
from pyroimpute.devices import own_arithmetic
from pyroimpute.errors import InputError
from pyroimpute.kinds.data import Data
from pyroimpute.kinds.model import Model
from pyroimpute.randomness import part_seed, private_generator, some_seed
from pyroimpute.sampling.inference import Member
from pyroimpute.sampling.predictive import Predictive
from pyroimpute.sampling.sampler import Sampler, member_of_draw

MAX_QUANTILE_DRAWS = 9999
Method = TypeVar("Method", bound=Callable[..., Any])


def _in_own_arithmetic(method: Method) -> Method:
    @wraps(method)
    def call(self: "Imputer", *arguments: Any, **named: Any) -> Any:
        with own_arithmetic(self.schema.threads):
            return method(self, *arguments, **named)

    return cast(Method, call)


class Imputer:
    """A trained model. Get one from `fit` or `load`.

    A value of `x` is missing where it is NaN, or where `missing` is True. What goes in comes out:
    an array, a tensor or a DataFrame, with the observed values exact. For a table, `where` limits
    the holes that are filled, by a mask or by the names of columns.
    """

    donors = True  # set it to False to fill and score each of a table's rows by itself
    fill_all = False  # set it to True to fill a table's cells even where they do not apply

    def __init__(self, model: Model) -> None:
        self.model = model
        self.schema = model.schema

    def __repr__(self) -> str:
        latent_dim = self.model.full_settings.latent_dim
        return (
            f"Imputer({self.schema}; latent_dim={latent_dim}, members={self.model.ensemble_size})"
        )

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write one safetensors file. A file already there is kept unless `overwrite` is set."""
        save_model(self.model, Path(path).expanduser(), overwrite)

    @_in_own_arithmetic
    @torch.no_grad()
    def impute(
        self,
        x: Any,
        missing: Any = None,
        *,
        draws: int | None = None,
        seed: int | None = None,
        candidates: int | None = None,
        where: Any = None,
    ) -> Any:
        """One random completion like `x`. With `draws`, (draws, *x.shape) or a list of DataFrames.

        With a seed, torch's own random state is neither used nor changed. The critic chooses each
        draw from `candidates` latents: by default the model's number, and 1 is the flow alone.
        """
        count = 1 if draws is None else whole_number("draws", draws)
        data = self.read(x, missing, where, filling=True)
        drawn = self.sampler(data, candidates).seeded_draws(data.values, data.missing, count, seed)
        completions = data.restore_each(drawn)
        return completions[0] if draws is None else completions

    @torch.no_grad()
    def iter_draws(
        self,
        x: Any,
        missing: Any = None,
        *,
        draws: int,
        seed: int | None = None,
        candidates: int | None = None,
        where: Any = None,
    ) -> Iterator[Any]:
        """The draws of `impute`, one at a time. Those of a table are not all held at once."""
        count = whole_number("draws", draws)
        data = self.read(x, missing, where, filling=True)
        with own_arithmetic(self.schema.threads):
            sampler = self.sampler(data, candidates)
            drawn = iter(sampler.seeded_draws(data.values, data.missing, count, seed))
        for _ in range(count):
            with own_arithmetic(self.schema.threads):
                completion = data.restore(next(drawn))
            yield completion

    @_in_own_arithmetic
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
        where: Any = None,
    ) -> Any:
        """One completion of one part of a larger data set, such as a partition or a chunk.

        The parts get independent random numbers, and all the parts of a draw get one member.
        """
        seed = some_seed(seed)
        data = self.read(x, missing, where, filling=True)
        member = member_of_draw(self.model.members(candidates), seed, draw)
        sampler = self.schema.sampler([member], data, self.donors)
        (drawn,) = sampler.seeded_draws(data.values, data.missing, 1, part_seed(seed, draw, part))
        return data.restore(drawn)

    @_in_own_arithmetic
    @torch.no_grad()
    def best_guess(
        self, x: Any, missing: Any = None, *, candidates: int | None = None, where: Any = None
    ) -> Any:
        """Means and most likely labels, like `x`: least error, but less varied than real data."""
        data = self.read(x, missing, where, filling=True)
        return data.restore(self.sampler(data, candidates).mean(data.values, data.missing))

    @_in_own_arithmetic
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
        where: Any = None,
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
        data = self.read(x, missing, where, filling=True)
        generator = private_generator(some_seed(seed), device=self.device)
        sampler = self.sampler(data, candidates)
        results = data.restore_each(
            sampler.quantiles(data.values, data.missing, listed, count, generator)
        )
        return results[0] if np.ndim(levels) == 0 else results

    def posterior(self, x: Any, missing: Any = None, *, member: int = 0) -> TransformedDistribution:
        """One member's q(z | observed part), with batch shape (n,). Exact at any point."""
        return self._member(member).stage.encode(self.as_batch(x, missing)).posterior

    def decode(self, z: Any, x: Any, missing: Any = None, *, member: int = 0) -> Predictive:
        """The distribution over completions of `x` given latents (..., n, latent_dim).

        They are that member's, as from `posterior`. Its `log_prob` is exact.
        """
        chosen = self._member(member)
        latents = torch.as_tensor(z, device=self.device).float()
        data = self.read(x, missing)
        observed = data.events()
        sampler = self.schema.sampler([chosen], data, self.donors)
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
        data = self.read(x, missing)
        return Predictive(
            self.sampler(data, candidates),
            data.events().to(self.device),
            whole_number("particles", particles),
        )

    @_in_own_arithmetic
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
            data = self.read(truth)
            whole, holes = data.scored(True if missing is None else missing)
            sampler = self.sampler(data, candidates)
            sampler.check_size(whole)
            particles = whole_number("particles", particles)
            generator = private_generator(seed or 0, device=self.device)
            total = sampler.log_prob(whole, holes, particles, generator, shared=seed is None)
        return (
            total.to(truth.device, whole.dtype)
            if isinstance(truth, Tensor)
            else total.cpu().numpy()
        )

    def summary(self) -> Any:
        """A DataFrame of a table's columns: each one's type, role and share missing in training."""
        return self.schema.summary()

    @property
    def rules(self) -> list[str]:
        """Those that a table's filled rows keep, both given and found."""
        return self.schema.rule_texts

    @property
    def event_columns(self) -> list[str]:
        """The columns of `predictive`'s rows: all of a table's but those passed through."""
        return self.schema.event_columns

    def to_frame(self, events: Any) -> Any:
        """Rows of numbers and label codes, as `predictive` draws them, as a DataFrame."""
        return self.schema.to_frame(events)

    def sampler(self, data: Data, candidates: int | None = None) -> Sampler:
        """The distribution over completions of data that the schema has read."""
        return self.schema.sampler(self.model.members(candidates), data, self.donors)

    def as_batch(self, x: Any, missing: Any = None) -> Batch:
        """`x` as the networks see it."""
        data = self.read(x, missing)
        sampler = self.schema.sampler(self.model.members(), data, donors=False)
        return sampler.encode(data.values, data.missing).batch

    def read(self, x: Any, missing: Any = None, where: Any = None, filling: bool = False) -> Data:
        """`x` as the schema reads it, with a warning for whatever it could not use."""
        if isinstance(x, Data):  # from a file, whose reader gives its own notices
            return x
        data = self.schema.read(x, missing)
        data.choose(where, self.fill_all)
        for notice in data.notices(filling):
            warnings.warn(notice, stacklevel=5)
        return data

    def _member(self, member: int) -> Member:
        members = self.model.members(candidates=1)
        if member not in range(len(members)):
            raise InputError(f"member must be from 0 to {len(members) - 1}, not {member!r}.")
        return members[member]
