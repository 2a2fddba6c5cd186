"""The critic's network, which sees only latents and so serves every kind of data."""

from torch import Tensor, nn

from pyroimpute.networks.layers import dense_block, zeroed


class Critic(nn.Module):
    def __init__(self, latent_dim: int, context_dim: int, hidden: int) -> None:
        super().__init__()
        self.from_latent = nn.Linear(latent_dim, hidden)
        self.from_context = zeroed(nn.Linear(context_dim, hidden, bias=False))
        # No last bias: only differences between scores count.
        score = zeroed(nn.Linear(hidden, 1, bias=False))
        self.network = nn.Sequential(dense_block(hidden), dense_block(hidden), nn.SiLU(), score)

    def forward(self, latent: Tensor, context: Tensor) -> Tensor:
        return self.network(self.from_latent(latent) + self.from_context(context)).squeeze(-1)
