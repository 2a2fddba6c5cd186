"""Seeds that reproduce, and leave the caller's random state alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import numpy as np
import torch
from torch import Generator, Tensor

from pyroimpute.errors import InputError

CPU = torch.device("cpu")


def derived_seed(seed: int, *path: int) -> int:
    """An independent seed for each `path`, such as (member, step)."""
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    return int(np.random.SeedSequence(int(seed), spawn_key=path).generate_state(1)[0])


def part_seed(seed: int, *path: int) -> int:
    """The first part keeps the seed itself, and so a small job draws as it does in Python."""
    return derived_seed(seed, *path) if any(path) else seed


def some_seed(seed: int | None) -> int:
    """The seed, checked; or without one, a seed from torch's own random state."""
    if seed is None:
        return int(torch.randint(2**62, ()))
    derived_seed(seed)
    return int(seed)


def private_generator(seed: int, *path: int, device: torch.device = CPU) -> torch.Generator:
    return torch.Generator(device).manual_seed(derived_seed(seed, *path))


@contextmanager
def seeded(seed: int, *path: int, device: torch.device = CPU) -> Iterator[None]:
    """For code that can only draw from torch's global generators: seed them, then put them back."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(derived_seed(seed, *path))
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(derived_seed(seed, *path))
        yield


def uniform(generator: Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)
