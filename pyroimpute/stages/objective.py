"""The choices about stage two's loss that the paper leaves open."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Objective:
    """By default the decoder is trained on stage one's z and scored on the hidden cells, so that
    reconstruction + flow_kl bounds -log p(hidden | seen).

    With `literal`, the decoder is trained on the flow's own z to give the whole item from z alone,
    and the flow's layers do not see the item.
    """

    literal: bool = False
    base_kl_weight: float = 0.1


OBJECTIVES = {"default": Objective(), "paper": Objective(literal=True, base_kl_weight=1.0)}
