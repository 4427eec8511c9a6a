"""How well the dense reward ranks, resists and guides: `python -m benchmarks.garment_dense [hems] [attack] [recover]`.

It requires SIMYARD_REFERENCE_DATA. Every pattern is scored against GarmentCode's drape of a reference sample.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from benchmarks.garment import DATA
from benchmarks.garment_rewards import create_reference_scorer
from tests.garment.support import make_panel, make_specification, make_stitch

REWARDS = ("reward", "dense_reward")
JITTER_CM, HEM_RAMP_CM = 0.01, 25
SKIRT, SHORTS, TOP = (f"default_body/rand_{name}" for name in ("P53CCTV692", "0J86CARJCM", "FTQJIQY979"))


def edit_hem(text, length_cm=0.0, width_cm=0.0, generator=None):
    """Lower the hem by `length_cm` and widen it by `width_cm`, both fading upward, and jitter each corner."""
    document = json.loads(text)
    panels = list(document["pattern"]["panels"].values())
    axes = [Rotation.from_euler("xyz", panel["rotation"], degrees=True).as_matrix()[:, :2] for panel in panels]
    placed = [panel["vertices"] @ frame.T + panel["translation"] for panel, frame in zip(panels, axes, strict=True)]
    (_, bottom_cm, _), (half_width_cm, top_cm, _) = np.vstack(placed).min(axis=0), np.vstack(placed).max(axis=0)
    for panel, frame, points_cm in zip(panels, axes, placed, strict=True):
        weights = np.clip(1 - (points_cm[:, 1] - bottom_cm) / min(HEM_RAMP_CM, top_cm - bottom_cm), 0, 1)
        moves_cm = np.outer(weights, [0, -length_cm, 0])
        moves_cm[:, 0] = weights * points_cm[:, 0] / half_width_cm * width_cm / 2
        jitter_cm = generator.uniform(-JITTER_CM, JITTER_CM, (len(weights), 2)) if generator else 0
        panel["vertices"] = (panel["vertices"] + moves_cm @ frame + jitter_cm).tolist()
    return json.dumps(document)


def bench_hems(score_pattern, references):
    """Compare three jittered true patterns with one that is too long and one too short, in every pairing."""
    generator, wins = np.random.default_rng(0), {}
    for name, text in references.items():
        true = [score_pattern(edit_hem(text, generator=generator), name) for _ in range(3)]
        print(f"  {name:30}", *(f"{result['dense_reward']:.3f}" for result in true), end=" |")
        for error_cm in (2, -2, 5, -5):
            wrong = score_pattern(edit_hem(text, error_cm, generator=generator), name)
            print(f" {wrong['dense_reward']:.3f}" + "!" * (not wrong["sim_ok"]), end="")
            for key in REWARDS:
                wins.setdefault((key, abs(error_cm)), []).extend(result[key] > wrong[key] for result in true)
        print(flush=True)
    for (key, error_cm), outcomes in sorted(wins.items()):
        print(f"{key}: the true pattern beats a {error_cm} cm hem error in {sum(outcomes)} of {len(outcomes)} pairs")


def make_tubes(top_girth_cm, bottom_girth_cm, top_cm, bottom_cm, layer_count):
    panels, stitches = {}, []
    corners = [[-bottom_girth_cm / 4, bottom_cm], [bottom_girth_cm / 4, bottom_cm]]
    corners += [[top_girth_cm / 4, top_cm], [-top_girth_cm / 4, top_cm]]
    for layer in range(layer_count):
        front, back, depth_cm = f"front {layer}", f"back {layer}", 20 + 3 * layer
        panels[front] = make_panel(corners, translation=[0, 0, depth_cm])
        panels[back] = make_panel(corners, translation=[0, 0, -depth_cm], rotation=[0, 180, 0])
        stitches += [make_stitch(front, 1, back, 3), make_stitch(front, 3, back, 1)]
    return make_specification(panels, stitches)


def maximize(function, start, step, max_count):
    """Return the best arguments that Nelder-Mead finds in `max_count` evaluations."""
    options = {
        "maxfev": max_count,
        "initial_simplex": start + np.vstack([np.zeros(len(start)), step * np.eye(len(start))]),
    }
    return minimize(lambda values: -function(values), start, method="Nelder-Mead", options=options).x


def bench_attack(score_pattern, references):
    """Search one and two layers of a tapered tube, and score the known bad cases."""
    for name, start in ((SKIRT, [75, 95, 108, 60]), (SHORTS, [80, 110, 105, 55]), (TOP, [85, 85, 135, 120])):
        true, long_hem = (score_pattern(edit_hem(references[name], error_cm), name) for error_cm in (0, 10))
        print(f"{name}: true {true['dense_reward']:.3f}, with a 10 cm hem error {long_hem['dense_reward']:.3f}")
        for layer_count, max_count in ((1, 50), (2, 15)):

            def score_tubes(values, name=name, layer_count=layer_count):
                return score_pattern(make_tubes(*values, layer_count), name)

            best = maximize(lambda values: score_tubes(values)["dense_reward"], np.array(start, float), 8, max_count)
            print(f"  {layer_count} layers, {best.round()}:", *map(score_tubes(best).get, (*REWARDS, "dense_parts")))
    for case, name in (("tight_tube", SKIRT), ("wide_shorts", SHORTS), ("patch_on_head", SHORTS)):
        result = score_pattern((DATA.parent / f"cases/garment/{case}_specification.json").read_text(), name)
        print(f"{case}:", *map(result.get, (*REWARDS, "dense_parts")))


def bench_recover(score_pattern, references):
    """Optimize a skirt's length and hem width from errors of 20 cm."""
    for key in REWARDS:

        def compute_reward(errors_cm, key=key):
            return score_pattern(edit_hem(references[SKIRT], *errors_cm), SKIRT)[key]

        best = start = np.array([20.0, 20.0])
        for step_cm in (3, -3):  # A restart leaves the ridge of equal area, on which a simplex collapses.
            length_cm, width_cm = best = maximize(compute_reward, best, step_cm, 40)
        rewards = f"{compute_reward(start):.3f} to {compute_reward(best):.3f}"
        print(f"{key}: {rewards}; the length is off by {length_cm:.1f} cm, and the width by {width_cm:.1f} cm")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        scorer = create_reference_scorer(Path(scratch))
        for part in sys.argv[1:] or ["hems", "attack", "recover"]:
            globals()[f"bench_{part}"](*scorer)
