import pytest
import torch
from torch import nn

from simyard.driving.policies.models import RasterTrunk

PIXEL_DISTRIBUTIONS = {
    "sparse": lambda samples: 255 * (samples < 0.15),
    "dark": lambda samples: 0 * samples,
    "lit": lambda samples: 255 * (samples >= 0),
    "grey": lambda samples: 255 * samples,
}


@pytest.mark.parametrize("to_pixels", PIXEL_DISTRIBUTIONS.values(), ids=PIXEL_DISTRIBUTIONS)
@pytest.mark.parametrize("size_px", [9, 36, 50])
def test_trunk_matches_pytorch_weights_values_and_gradients(size_px, to_pixels):
    torch.manual_seed(size_px)
    trunk = RasterTrunk(size_px).to(memory_format=torch.channels_last)
    reference = nn.Sequential(
        *(nn.Conv2d(5, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()),
        nn.Flatten(),
    )
    reference.load_state_dict(trunk.layers.state_dict())
    rasters, upstream = to_pixels(torch.rand(3, 5, size_px, size_px)).byte(), torch.randn(3, trunk.width)
    actual, expected = trunk(rasters), reference(nn.functional.pad(rasters, (0, trunk.padding_px) * 2) / 255)
    torch.testing.assert_close(actual, expected)
    gradients = torch.autograd.grad(actual, trunk.parameters(), upstream)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, reference.parameters(), upstream))
    assert gradients[1].any()
