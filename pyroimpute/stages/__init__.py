"""The two stages of Carvalho et al., "Arbitrarily-conditioned Data Imputation".

They never ask what kind of data they hold: that is in the networks and the likelihood.
"""

from pyroimpute.batch import Batch
from pyroimpute.stages.critic import CriticStage
from pyroimpute.stages.full import FullStage
from pyroimpute.stages.partial import Objective, PartialStage

__all__ = ["Batch", "CriticStage", "FullStage", "Objective", "PartialStage"]
