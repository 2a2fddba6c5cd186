"""How a cell is scored and drawn, given a decoder's output."""

from pyroimpute.likelihoods.base import Likelihood
from pyroimpute.likelihoods.cells import Binary, Gaussian, GreyCrossEntropy

__all__ = ["Binary", "Gaussian", "GreyCrossEntropy", "Likelihood"]
