"""simyard's drape solver and chamfer distance, on the bundled patterns and the mannequin."""

from collections.abc import Iterable
from typing import Any

from simyard.garment.body.mannequin import build_mannequin
from simyard.garment.drape import Drape, Job, drape
from simyard.garment.drape.simulators import LocalSimulator
from simyard.garment.geometry.chamfer import compute_surface_chamfer
from simyard.garment.pattern import parse_pattern
from simyard.garment.samples import sample_specification
from simyard.throughput.workloads import Setup, Workload


class DrapeWorkload(Workload):
    """Parses, meshes, drapes and validates a dress at full quality."""

    unit = "garments"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._text, self._body = sample_specification("dress"), build_mannequin()
        self._drapes: list[Drape] = []

    def step(self) -> int:
        simulator = LocalSimulator(self.setup.device)
        self._drapes = [
            drape(Job(parse_pattern(self._text), self._body), simulator) for _ in range(self.setup.num_envs)
        ]
        return len(self._drapes)

    def states(self) -> Iterable[Any]:
        return [result.positions_cm for result in self._drapes]


class ChamferWorkload(Workload):
    """The surface chamfer between a full and a coarse drape of a dress."""

    unit = "mesh pairs"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        pattern, body = parse_pattern(sample_specification("dress")), build_mannequin()
        self._pair = drape(Job(pattern, body)).surface, drape(Job(pattern, body, quality="coarse")).surface

    def step(self) -> int:
        compute_surface_chamfer(*self._pair)
        return 1
