"""A label in every cell of a grid."""

import pyro.distributions as dist
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Generator, Tensor

from pyroimpute.likelihoods.base import Likelihood
from pyroimpute.likelihoods.choice import choose


class Tokens(Likelihood):
    """From logits (..., n, *item, vocabulary)."""

    continuous, flow_share = False, 0.5

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.cost = 1 + vocabulary // 16

    def distribution(self, output: Tensor) -> TorchDistributionMixin:
        return dist.Categorical(logits=output, validate_args=False)

    def draw(self, output: Tensor, wanted: Tensor, generator: Generator | None) -> Tensor:
        uniform = output.new_empty(output.shape[:-1]).uniform_(generator=generator)
        return choose(output, -1, uniform).to(output)

    def expectation(self, output: Tensor, wanted: Tensor, choices: Tensor) -> Tensor:
        return output.softmax(-1)

    def best_guess(self, expectation: Tensor) -> Tensor:
        return expectation.argmax(-1).to(expectation)
