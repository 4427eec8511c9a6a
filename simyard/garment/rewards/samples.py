"""A small example data set in GarmentCodeData's layout, generated from the bundled patterns."""

import json
from pathlib import Path

import numpy as np
import yaml

from simyard.garment.config import Material, Quality, ScoreConfig, SimProps
from simyard.garment.samples import sample_specification

DATASET_DIRECTORY, BODIES_DIRECTORY, PREDICTIONS_FILE = "gcd", "bodies", "attempts.jsonl"
BODY_NAME = "mannequin"

_BATCHES = {
    "garments_0": (("top", "trousers"), SimProps()),
    "garments_1": (("skirt", "dress"), SimProps(material=Material(garment_edge_ke=100))),
}


def stretched(text: str, factor: float) -> str:
    """Return the specification text with each panel scaled by `factor` about its bounding box center."""
    document = json.loads(text)
    for panel in document["pattern"]["panels"].values():
        corners = np.array(panel["vertices"], dtype=float)
        center = (corners.min(axis=0) + corners.max(axis=0)) / 2
        panel["vertices"] = (center + factor * (corners - center)).tolist()
        for curvature in (edge.get("curvature") for edge in panel["edges"]):
            if isinstance(curvature, dict) and curvature["type"] == "circle":
                curvature["params"][0] *= factor
    return json.dumps(document)


def write_example_dataset(directory: Path, quality: Quality) -> None:
    """Write the ground truth, the mannequin and example predictions below `directory`."""
    from simyard.garment.body.mannequin import build_mannequin, format_mannequin_files
    from simyard.garment.drape import Job, drape
    from simyard.garment.meshfiles import encode_ply
    from simyard.garment.pattern import parse_pattern

    files = {f"{BODIES_DIRECTORY}/{name}": text.encode() for name, text in format_mannequin_files().items()}
    files[PREDICTIONS_FILE] = "".join(f"{json.dumps(prediction)}\n" for prediction in _generate_predictions()).encode()
    measurements = {"body": build_mannequin().measurements.model_dump() | {"body_sample": BODY_NAME}}
    for batch, (names, props) in _BATCHES.items():
        batch_directory, properties = (
            f"{DATASET_DIRECTORY}/{batch}/default_body",
            {"sim": {"config": props.model_dump(mode="json")}},
        )
        files[f"{batch_directory}/dataset_properties_default_body.yaml"] = yaml.safe_dump(properties).encode()
        for name in names:
            text, stem = sample_specification(name), f"{batch_directory}/{name}/{name}"
            surface = drape(Job(parse_pattern(text), build_mannequin(), props, quality)).surface
            files[f"{stem}_sim.ply"] = encode_ply(surface, np.zeros((len(surface.vertices), 2)))
            files[f"{stem}_specification.json"] = text.encode()
            files[f"{stem}_body_measurements.yaml"] = yaml.safe_dump(measurements).encode()
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def configure_example(config: ScoreConfig, directory: Path) -> ScoreConfig:
    """Return `config` with the inputs that `write_example_dataset` wrote below `directory`."""
    paths = {"specs": directory / PREDICTIONS_FILE, "bodies": directory / BODIES_DIRECTORY}
    return config.model_copy(update=paths | {"gcd_root": str(directory / DATASET_DIRECTORY), "default_body": BODY_NAME})


def _generate_predictions() -> list[dict[str, str]]:
    """Return example policy outputs: correct patterns, wrong sizes, a wrong garment and invalid items."""
    texts = {name: sample_specification(name) for names, _ in _BATCHES.values() for name in names}
    predictions = [(name, stretched(text, factor)) for name, text in texts.items() for factor in (1, 1.08)]
    predictions += [
        ("dress", stretched(texts["dress"], 1.2)),
        ("dress", texts["skirt"]),
        ("skirt", stretched(texts["skirt"], 1.8)),
        ("top", texts["top"][:500]),
        ("top", texts["top"].replace('"edge": 2', '"edge": 20')),
        ("cape", stretched(texts["top"], 1)),
    ]
    return [{"sample_id": name, "spec_json": text} for name, text in predictions]
