"""Inverse autoregressive flow (Kingma et al., 2016): y_i = m_i(x_<i) + exp(s_i(x_<i)) x_i.

Drawing takes one pass. The density at a foreign point, which every training step needs, takes a
pass for each coordinate in turn. So coordinates are taken in a few blocks, each with a small
network that reads the blocks before it, and the inverse costs no more than a draw.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import torch
from pyro.distributions.transforms import AffineAutoregressive
from torch import Tensor, nn

from pyroimpute.layers import zeroed

BLOCKS = 4  # with this many dimensions or fewer, each coordinate is a block of its own
LOG_SCALE_LIMIT = 3.0
# From the coordinates before a block, to the block's shift and log scale.
Conditioner = Callable[[Tensor], tuple[Tensor, Tensor]]


class BlockIAF(AffineAutoregressive):
    """Pyro's IAF transform, inverted a block at a time."""

    def __init__(self, conditioners: list[Conditioner], sizes: list[int], order: Tensor) -> None:
        super().__init__(self._shift_and_log_scale)
        self._cache_size = 0  # a cached point would carry the wrong gradients, or none
        self.conditioners = conditioners
        self.sizes = sizes
        self.order = order
        self.unorder = order.argsort()
        self._just_inverted: tuple[Tensor, Tensor] | None = None

    def _shift_and_log_scale(self, x: Tensor) -> tuple[Tensor, Tensor]:
        ordered = x[..., self.order]
        starts = accumulate(self.sizes, initial=0)
        blocks = [each(ordered[..., : next(starts)]) for each in self.conditioners]
        shift, log_scale = (torch.cat(parts, -1) for parts in zip(*blocks, strict=True))
        return shift[..., self.unorder], log_scale[..., self.unorder]

    def _inverse(self, y: Tensor) -> Tensor:
        blocks: list[Tensor] = []
        log_scales = []
        targets = y[..., self.order].split(self.sizes, -1)
        for conditioner, target in zip(self.conditioners, targets, strict=True):
            shift, log_scale = conditioner(torch.cat(blocks, -1) if blocks else y[..., :0])
            blocks.append((target - shift) / log_scale.exp())
            log_scales.append(log_scale)
        x = torch.cat(blocks, -1)[..., self.unorder]
        self._just_inverted = x, torch.cat(log_scales, -1)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        # `log_prob` asks straight after inverting, when the scales are already known.
        inverted = self._just_inverted
        self._just_inverted = None
        _, log_scale = inverted if inverted and inverted[0] is x else self._shift_and_log_scale(x)
        return log_scale.sum(-1)


class _Block(nn.Module):
    """Builds the conditioner for `size` coordinates that follow `earlier` ones."""

    def __init__(self, earlier: int, size: int, context_dim: int, hidden: int) -> None:
        super().__init__()
        self.direct = zeroed(nn.Linear(context_dim, 2 * size))
        self.first = not earlier
        if earlier:
            self.from_context = nn.Linear(context_dim, hidden)
            self.from_earlier = nn.Linear(earlier, hidden, bias=False)
            self.network = nn.Sequential(
                nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), zeroed(nn.Linear(hidden, 2 * size))
            )

    def forward(self, context: Tensor) -> Conditioner:
        # The context's share of the work is done once, however many latents follow.
        direct = self.direct(context)
        hint = None if self.first else self.from_context(context)
        return partial(self._condition, direct, hint)

    def _condition(
        self, direct: Tensor, hint: Tensor | None, earlier: Tensor
    ) -> tuple[Tensor, Tensor]:
        if hint is None:
            output = direct + earlier.new_zeros((*earlier.shape[:-1], 1))
        else:
            output = direct + self.network(hint + self.from_earlier(earlier))
        shift, log_scale = output.chunk(2, -1)
        return shift, LOG_SCALE_LIMIT * (log_scale / LOG_SCALE_LIMIT).tanh()


class IAFLayer(nn.Module):
    """Builds an IAF transform from a context. It starts as the identity."""

    order: Tensor

    def __init__(self, order: Tensor, context_dim: int, hidden: int) -> None:
        super().__init__()
        self.register_buffer("order", order)
        count = min(BLOCKS, len(order))
        self.sizes = [len(range(block, len(order), count)) for block in range(count)]
        self.blocks = nn.ModuleList(
            _Block(sum(self.sizes[:block]), size, context_dim, hidden)
            for block, size in enumerate(self.sizes)
        )

    def forward(self, context: Tensor) -> BlockIAF:
        return BlockIAF([block(context) for block in self.blocks], self.sizes, self.order)
