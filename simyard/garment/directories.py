"""Draping specification files into an output directory. Workers do the file I/O, so that it runs in parallel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simyard.errors import SimyardError
from simyard.garment.body.model import Body
from simyard.garment.config import Quality, RenderProps, SimProps
from simyard.garment.drape import Job, engine
from simyard.garment.drape.simulators import Simulator
from simyard.garment.many import map_drapes
from simyard.garment.outputs import DrapeFiles
from simyard.garment.pattern import parse_pattern
from simyard.garment.patternfiles import read_specification_text

DrapeSummary = dict[str, Any]


@dataclass(frozen=True)
class DirectoryDraper:
    """An output directory, and the body and settings of every drape in it."""

    path: Path
    body: Body
    props: SimProps
    render_props: RenderProps
    quality: Quality

    def get_output_files(self, spec_path: Path) -> DrapeFiles:
        return DrapeFiles(self.path, spec_path.stem.removesuffix("_specification"), self.render_props)

    def drape_files(
        self, spec_paths: Sequence[Path], device: str, workers: int
    ) -> Iterator[DrapeSummary | SimyardError]:
        """Drape and write each pattern, yielding its summary or its error in input order."""
        return map_drapes(self._drape_file, spec_paths, device, workers)

    def record_rejection(self, spec_path: Path, error: SimyardError) -> DrapeSummary:
        """Return the summary of a rejected pattern, and remove the stale output of its earlier drape."""
        output_files, fails = self.get_output_files(spec_path), [getattr(error, "fail_key", "crashes")]
        output_files.clear()
        return {"id": output_files.name, "sim_ok": False, "fails": fails, "reason": str(error), "mesh": None}

    def _drape_file(self, spec_path: Path, simulator: Simulator) -> DrapeSummary:
        pattern = parse_pattern(read_specification_text(spec_path))
        drape = engine.drape(Job(pattern, self.body, self.props, self.quality), simulator)
        output_files = self.get_output_files(spec_path)
        output_files.write(drape, self.body, self.props)
        return {
            "id": output_files.name,
            "sim_ok": drape.sim_ok,
            "fails": list(drape.verdict.fails),
            "reason": "; ".join(drape.verdict.fails.values()) or None,
            "repairs": list(drape.repairs),
            "mesh": str(output_files.get_path("sim.ply")),
            "vertices": drape.mesh.vertex_count,
            "frames": drape.frames,
            "body_collisions": drape.verdict.body_intersection_count,
            "self_collisions": drape.verdict.self_intersection_count,
            "sim_s": drape.duration_s,
        }
