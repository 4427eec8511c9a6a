"""The paper's training step as a plain PyTorch loop: the tests' reference and the benchmarks' peer."""

import torch

from simyard.reacher.models.encoder import build_encoder
from simyard.runtime.ml.determinism import seed_initialization


class PlainTrainer:
    """Keeps every image on the device as normalized floats, and never synchronizes with the host."""

    def __init__(self, pairs, settings, device="cpu", *, channels_last=False, bfloat16=False):
        layout = torch.channels_last if channels_last else torch.contiguous_format
        with seed_initialization(settings.seed):
            self.encoder = build_encoder(settings.channels).to(device, memory_format=layout)
        self.optimizer = torch.optim.AdamW(
            self.encoder.parameters(), settings.lr, weight_decay=settings.weight_decay, fused=True
        )
        mean, std = (torch.tensor(values, device=device)[:, None, None] for values in (pairs.mean, pairs.std))
        scaled = ((torch.tensor(view[:], device=device) / 255 - mean) / (std + 1e-6) for view in pairs.views)
        self.images = [view.contiguous(memory_format=layout) for view in scaled]
        self.lamb, self.device, self.bfloat16 = settings.lamb, torch.device(device), bfloat16
        self.knots = torch.linspace(0, 3, 17, device=device)
        self.normal, self.weights = torch.exp(-(self.knots**2) / 2), torch.full_like(self.knots, 3 / 8)
        self.weights[[0, -1]] = 3 / 16

    def set_learning_rate(self, rate):
        self.optimizer.param_groups[0]["lr"] = rate

    def step(self, rows, directions):
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            first, second = (self.encoder(view[rows]).float() for view in self.images)
        projections = torch.cat([first, second]) @ torch.nn.functional.normalize(directions, dim=0)
        phases = projections[..., None] * self.knots
        error = (phases.cos().mean(0) - self.normal) ** 2 + phases.sin().mean(0) ** 2
        sigreg = len(phases) * (error * self.weights * self.normal).sum(1).mean()
        align = ((first - second) ** 2).mean() / 4
        loss = self.lamb * sigreg + (1 - self.lamb) * align
        self.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.encoder.parameters(), 1)
        self.optimizer.step()
        return torch.stack([align, sigreg, loss]).detach()
