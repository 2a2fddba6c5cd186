"""The Python interface: fit, load, and the imputer that they return."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

import torch
from pyro.distributions import TransformedDistribution
from torch import Generator

from pyroimpute import fitting, inference
from pyroimpute.checkpoint import load_model, save_model
from pyroimpute.devices import choose_device
from pyroimpute.errors import InputError, ModelFileError
from pyroimpute.files.datasets import lasting_name, read_dataset
from pyroimpute.member import Member
from pyroimpute.model import Model
from pyroimpute.predictive import Predictive
from pyroimpute.randomness import private_generator
from pyroimpute.recipe import MAX_CANDIDATES, PartialSettings, whole_number
from pyroimpute.schema.images import training_pixels
from pyroimpute.stages import CriticStage, PartialStage
from pyroimpute.training.budget import Budget


class Imputer:
    """A trained model. Get one from `fit` or `load`.

    Images `x` are arrays or tensors (n, channels, height, width): floats in [0, 1], unsigned
    integers or booleans. A pixel is missing where it is NaN, or where `missing` is True.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.schema = model, model.schema
        self.members = cast(list[PartialStage], list(model.partial))

    def __repr__(self) -> str:
        latent_dim = self.model.full_settings.latent_dim
        return f"Imputer({self.schema}; latent_dim={latent_dim}, members={len(self.members)})"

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
        """One random completion shaped like `x`, or with `draws` that many, (draws, *x.shape).

        With a seed, torch's own random state is neither used nor changed. The critic chooses each
        draw from `candidates` latents: by default the model's number, and 1 is the flow alone.
        """
        count = 1 if draws is None else whole_number("draws", draws)
        pixels = self.schema.read(x, missing, any_size=True)
        framing = self.schema.frame(pixels)
        batch = framing.batch.to(self.device)
        drawn = inference.draw(self.samplers(candidates), batch, count, self._generator(seed))
        completions = pixels.values.new_empty((count, *pixels.values.shape))
        for completion, values in zip(completions, drawn.cpu(), strict=True):
            completion.copy_(pixels.filled(framing.restore(values)))
        return pixels.like_input(completions[0] if draws is None else completions)

    @torch.no_grad()
    def best_guess(self, x: Any, missing: Any = None, *, candidates: int | None = None) -> Any:
        """The mean completion, shaped like `x`: least squared error, but blurred where unsure."""
        pixels = self.schema.read(x, missing, any_size=True)
        framing = self.schema.frame(pixels)
        mean = inference.mean(self.samplers(candidates), framing.batch.to(self.device))
        return pixels.like_input(pixels.filled(framing.restore(mean.cpu())))

    def posterior(self, x: Any, missing: Any = None, *, member: int = 0) -> TransformedDistribution:
        """One member's q(z | observed part), with batch shape (n,). Exact at any point."""
        if member not in range(len(self.members)):
            raise InputError(f"member must be from 0 to {len(self.members) - 1}, not {member!r}.")
        framing = self.schema.frame(self.schema.read(x, missing, any_size=True))
        return self.members[member].encode(framing.batch.to(self.device)).posterior

    def predictive(
        self, x: Any, missing: Any = None, *, particles: int = 100, candidates: int | None = 1
    ) -> Predictive:
        """A Pyro distribution over completions of `x`, in its units, with batch shape (n,).

        By default it is the flow's, which has `rsample`. With `candidates=None` it is the very
        distribution that `impute` draws from.
        """
        pixels = self.schema.read(x, missing)
        observed = pixels.values if pixels.values.is_floating_point() else pixels.values.float()
        observed = observed.masked_fill(pixels.missing, 0)
        if pixels.user_shape[-3:] != self.schema.shape or len(pixels.user_shape) == 3:
            observed = observed.squeeze(1)  # grey images that came without a channel axis
        return Predictive(
            self.samplers(candidates),
            pixels[:].to(self.device),
            observed.to(self.device),
            pixels.white,
            whole_number("particles", particles),
        )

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
        pixels = self.schema.read(truth)
        bound = inference.log_likelihood(
            self.samplers(candidates),
            pixels.hiding(missing).to(self.device),
            whole_number("particles", particles),
            self._generator(seed),
        )
        return bound.cpu().numpy() if pixels.user_device is None else bound.to(pixels.user_device)

    def samplers(self, candidates: int | None = None) -> list[Member]:
        """The members as `inference` takes them. Without a critic there is nothing to choose by."""
        if candidates is None:
            candidates = cast(PartialSettings, self.model.partial_settings).candidates
        if whole_number("candidates", candidates, MAX_CANDIDATES) == 1 or not self.model.critic:
            return [Member(stage) for stage in self.members]
        critics = cast(list[CriticStage], self.model.critic)
        return [Member(critic.partial, critic.network, candidates) for critic in critics]

    def _generator(self, seed: int | None) -> Generator | None:
        return None if seed is None else private_generator(seed, device=self.device)


def load(model: str | PathLike[str], device: str | torch.device = "cpu") -> Imputer:
    """The imputer in a model file, or the packaged one named "mnist"."""
    loaded = load_model(model)
    if not loaded.partial:
        raise ModelFileError(
            f"{model} holds stage one only, which cannot impute. Finish it with: "
            f"pyroimpute train-partial --full {model}"
        )
    return Imputer(loaded.to(choose_device(device)))


def fit(
    data: Any,
    missing: Any = None,
    *,
    kind: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    size: str = "small",
    latent_dim: int | None = None,
    flow: str | Sequence[str] | None = "planar,iaf",
    preset: str = "default",
    members: int = 1,
    seed: int = 0,
    device: str | torch.device = "auto",
    verbose: bool = True,
) -> Imputer:
    """Train both stages on images, or on anything that the commands' `--data` takes.

    `steps` is for each stage of each member, and `minutes` for the whole fit. The caller's param
    store and random state are left as they were.
    """
    name = None
    if isinstance(data, str | PathLike):
        dataset = read_dataset(name := lasting_name(str(data)))
        data, missing = dataset.images, dataset.missing if missing is None else missing
    run = fitting.Run(Budget(steps, minutes), size, seed, device, verbose, name)
    pixels = training_pixels(data, missing, kind)
    model = fitting.new_model(pixels, run, latent_dim, members)
    fitting.add_stage_two(model, run, flow, preset)
    fitting.train(model, pixels, run)
    return Imputer(model)
