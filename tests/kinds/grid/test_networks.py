import pytest
import torch

from pyroimpute.kinds.grid.networks import GridDecoder, GridSize, PartialGridEncoder


@pytest.mark.parametrize("shape", [(2, 201), (1, 28, 28), (3, 37, 19), (1, 1, 1), (1, 5, 9, 11)])
def test_each_draw_is_decoded_with_its_own_items_skips(shape):
    size = GridSize(channels=4, hidden=8, encoder_blocks=(1, 1, 1), decoder_blocks=(1, 1, 1))
    encoder, decoder = PartialGridEncoder(shape, 2, size, 3), GridDecoder(shape, 2, size)
    values, latents = torch.rand(3, *shape), torch.randn(4, 3, 2)
    together = decoder(latents, encoder(values, values > 0.2)[3])
    alone = decoder(latents[2, 1:2], encoder(values[1:2], values[1:2] > 0.2)[3])
    assert together.shape == (4, 3, *shape)
    torch.testing.assert_close(together[2, 1], alone[0])
