"""The Triton kernels in Triton's interpreter, so that they are tested without a GPU."""

import copy
from importlib.util import find_spec

import pytest
import torch

from simyard.reacher.models.embedding import _can_fuse
from simyard.reacher.models.encoder import build_encoder
from simyard.runtime.children import Child


def compare_with_plain_modules():
    from simyard.reacher.models import fused

    torch.manual_seed(0)
    plain = build_encoder(5).double()  # Neither the rows nor the channels fill whole tiles.
    encoder, images, weights = copy.deepcopy(plain).float(), torch.randn(2, 3, 19, 19, 3), torch.randn(2, 3, 2)
    actual = fused.embed_views(encoder, torch.nn.functional.pad(images, (0, fused.INPUT_CHANNEL_COUNT - 3)))
    expected = torch.stack([plain(view.permute(0, 3, 1, 2).double()) for view in images])
    for outputs in (actual, expected):
        (outputs * weights).sum().backward()
    gradients = [
        [torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in model.parameters()]
        for model in (encoder, plain)
    ]
    pairs = [(actual, expected), *zip(*gradients, strict=True), *zip(encoder.buffers(), plain.buffers(), strict=True)]
    return [((first - second).abs().max() / (1 + second.abs().max())).item() for first, second in pairs]


def probe_correct_and_faulty_kernels():
    from simyard.reacher.models import fused

    is_correct_accepted = _can_fuse.__wrapped__(torch.device("cpu"))
    fused._normalize_and_activate = lambda inputs, *_: torch.nn.functional.gelu(inputs).contiguous()
    return is_correct_accepted, _can_fuse.__wrapped__(torch.device("cpu"))


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_fused_outputs_gradients_and_statistics_are_those_of_the_plain_modules():
    with Child(env={"TRITON_INTERPRET": "1"}) as child:
        assert all(error < 1e-4 for error in child.call(compare_with_plain_modules))
        assert tuple(child.call(probe_correct_and_faulty_kernels)) == (True, False)
