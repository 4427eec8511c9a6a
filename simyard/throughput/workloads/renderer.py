"""simyard's Reacher renderer."""

from simyard.reacher.datasets.latents import sample_gaussian_poses
from simyard.reacher.render import render
from simyard.throughput.workloads import Setup, Workload


class RendererWorkload(Workload):
    """Renders Gaussian joint angles to a uint8 array, on one thread."""

    unit = "frames"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._poses = sample_gaussian_poses(setup.num_envs, setup.seed)

    def step(self) -> int:
        return len(render(self._poses, workers=1)[:])
