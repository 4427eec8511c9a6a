import json
import random

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from simyard.garment.pattern import parse_pattern
from simyard.garment.pattern.meshing import mesh_pattern
from simyard.garment.patternfiles import PatternError, PatternSyntaxError
from simyard.garment.samples import sample_specification
from tests.garment.support import SQUARE, make_panel, make_specification, make_stitch

TALL_RECTANGLE = [[0, 0], [10, 0], [10, 40], [0, 40]]


def parse_single_panel(*arguments, properties=None, **keys):
    return parse_pattern(make_specification({"a": make_panel(*arguments, **keys)}, **(properties or {}))).panels[0]


def compute_midpoint(curvature, **properties):
    lens = parse_single_panel([[0, 0], [10, 0]], {0: curvature}, properties=properties)
    return lens.edges[0].evaluate(np.array([0.5]))[0]


@pytest.mark.parametrize(("flags", "y"), [((0, 0), 2.683), ((0, 1), -2.683), ((1, 0), 9.317), ((1, 1), -9.317)])
def test_arc_flags_select_side_and_size(flags, y):
    assert compute_midpoint({"type": "circle", "params": [6, *flags]}) == pytest.approx([5, y], abs=1e-3)


@pytest.mark.parametrize(
    ("curvature", "properties", "expected"),
    [
        ({"type": "circle", "params": [1, 0, 0]}, {}, [5, 5]),
        ({"type": "circle", "params": [6, 0, 0]}, {"units_in_meter": 10}, [50, 26.834]),
        ([0.5, 0.4], {}, [5, 2]),
        ({"type": "quadratic", "params": [[0.3, -0.4]]}, {}, [4, -2]),
        ({"type": "cubic", "params": [[0, 0.4], [1, 0.4]]}, {}, [5, 3]),
        ([5, 4], {"curvature_coords": "absolute"}, [5, 2]),
        (
            {"type": "cubic", "params": [[0, 4], [10, 4]]},
            {"curvature_coords": "absolute", "units_in_meter": 50},
            [10, 6],
        ),
    ],
)
def test_curve_midpoints(curvature, properties, expected):
    assert compute_midpoint(curvature, **properties) == pytest.approx(expected, abs=1e-3)


def test_rotation_order_is_xyz():
    placed = parse_single_panel(rotation=[20, -35, 70], translation=[1, 2, 3]).transform_to_world(
        np.array([[4.0, 5.0]])
    )
    assert placed[0] == pytest.approx(
        Rotation.from_euler("xyz", [20, -35, 70], degrees=True).apply([4, 5, 0]) + np.array([1, 2, 3])
    )


def test_normalized_translation_rotates_about_centroid():
    rotated = parse_single_panel(
        rotation=[0, 0, 90], translation=[1, 2, 3], properties={"normalize_panel_translation": True}
    )
    assert rotated.transform_to_world(np.array([[5.0, 5.0], [10.0, 5.0]])) == pytest.approx(
        np.array([[6, 7, 3], [6, 12, 3]])
    )


def test_mesh_is_independent_of_units():
    in_cm = sample_specification("top")
    document = json.loads(in_cm)
    document["properties"]["units_in_meter"] = 1
    for panel_spec in document["pattern"]["panels"].values():
        panel_spec.update({key: (np.array(panel_spec[key]) / 100).tolist() for key in ("vertices", "translation")})
    expected, actual = (mesh_pattern(parse_pattern(text), 2) for text in (in_cm, json.dumps(document)))
    assert actual.vertex_count == expected.vertex_count
    assert KDTree(expected.initial_positions_cm).query(actual.initial_positions_cm)[0].max() < 1e-6


def test_panel_order_selects_and_orders_panels():
    document = json.loads(make_specification({name: make_panel() for name in "abc"}))
    document["pattern"]["panel_order"] = ["c", "a"]
    assert [panel_spec.name for panel_spec in parse_pattern(json.dumps(document)).panels] == ["c", "a"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_utf8_bom_and_utf16_are_decoded(encoding):
    assert parse_pattern(make_specification({"a": make_panel()}).encode(encoding)).panels[0].area_cm2 == 100


def make_panels_with_edges(*endpoints):
    return {"a": make_panel(edges=[{"endpoints": pair} for pair in endpoints])}


TWO_PANELS = {"a": make_panel(), "b": make_panel()}
INVALID_SPECIFICATIONS = {
    "panel 'a', edge 2 leaves the outline open": make_specification(make_panels_with_edges([0, 1], [1, 2], [2, 3])),
    "panel 'a', edge 1 uses vertex 7": make_specification(make_panels_with_edges([0, 1], [1, 7], [7, 0])),
    "panel 'a', edge 1: endpoints[1]: Input should be greater": make_specification(
        make_panels_with_edges([0, 1], [1, -1], [-1, 0])
    ),
    "panel 'a', edge 3 returns to vertex 2": make_specification(
        make_panels_with_edges([0, 1], [1, 2], [2, 3], [3, 2], [2, 0])
    ),
    "panel 'a', edge 1 crosses edge 3": make_specification({"a": make_panel([[0, 0], [10, 0], [0, 10], [10, 10]])}),
    "panel 'a', edge 0 crosses edge 2": make_specification({"a": make_panel(SQUARE, {0: [0.5, 4.0]})}),
    "panel 'a', edge 0 crosses itself": make_specification(
        {"a": make_panel(TALL_RECTANGLE, {0: {"type": "cubic", "params": [[2, -2], [-1, -2]]}})}
    ),
    "panel 'a', edge 1 has no length": make_specification({"a": make_panel([[0, 0], [5, 0], [5, 0], [5, 0], [0, 5]])}),
    "panel 'a' encloses almost no area": make_specification({"a": make_panel([[0, 0], [5, 0], [10, 0]])}),
    "panel 'a': vertices[2][0]: Input should be a finite": make_specification(
        {"a": make_panel([[0, 0], [5, 0], [np.nan, 5]])}
    ),
    "panel 'a', edge 0: curvature.quadratic.params[0][1]: Input should be a finite": make_specification(
        {"a": make_panel(SQUARE, {0: [0.5, np.inf]})}
    ),
    "panel 'a', edge 0: curvature: Input tag 'spiral'": make_specification(
        {"a": make_panel(SQUARE, {0: {"type": "spiral", "params": []}})}
    ),
    "panel 'a': rotation[2]: Field required": make_specification({"a": make_panel(rotation=[0, 0])}),
    "panel 'a', edge 0 is 100,000 cm long": make_specification({"a": make_panel([[0, 0], [1e5, 0], [0, 10]])}),
    "panel 'a', edge 0 is inf cm long": make_specification({"a": make_panel(SQUARE, {0: [0.5, -1e300]})}),
    "panel 'a' lies further": make_specification({"a": make_panel(translation=[0, 1e9, 0])}),
    "has 501 panels": make_specification({str(number): make_panel() for number in range(501)}),
    "at most 500 panels": make_specification(dict.fromkeys(map(str, range(100_000)), make_panel())),
    "panel 'b', edge 4, but that panel's edges are 0 to 3": make_specification(
        TWO_PANELS, [make_stitch("a", 0, "b", 4)]
    ),
    "panel 'c', edge 0, but there is no such panel": make_specification(TWO_PANELS, [make_stitch("a", 0, "c", 0)]),
    "stitch 1 uses panel 'a', edge 0, as stitch 0": make_specification(
        TWO_PANELS, [make_stitch("a", 0, "b", 0), make_stitch("a", 0, "b", 2)]
    ),
    "panel 'a', edge 0, on both its sides": make_specification(TWO_PANELS, [make_stitch("a", 0, "a", 0)]),
    "stitch 0: Value error, must join two edges": make_specification(TWO_PANELS, [make_stitch("a", 0, "b", 0)[:1]]),
    "join the two ends of panel 'a', edge 1": make_specification(
        TWO_PANELS, [make_stitch("a", 0, "b", 1), make_stitch("a", 2, "b", 0)]
    ),
    "'a' is given twice": make_specification(TWO_PANELS).replace('"b"', '"a"'),
    "panel 'a', edge 0: curve: Extra inputs": make_specification({"a": make_panel(SQUARE, {0: [0.5, 0.2]})}).replace(
        "curvature", "curve"
    ),
    "key 'stitch': did you mean 'stitches'?": make_specification(TWO_PANELS).replace("stitches", "stitch"),
    "'stitches' belongs in 'pattern'": json.dumps(json.loads(make_specification(TWO_PANELS)) | {"stitches": []}),
    "panel 'a': Value error, cannot have the key 'Lable'": make_specification({"a": make_panel(Lable="arm")}),
    "'curvature' belongs in an edge": make_specification({"a": make_panel(curvature=[0.5, 0.2])}),
    "did you mean 'units_in_meter'?": make_specification(TWO_PANELS, units_in_metre=1),
    "pattern: Field required": "{}",
    "the specification: Input should be a valid dictionary": "7",
    "garment 1: the specification: Input should be a valid dictionary": "[7]",
}


@pytest.mark.parametrize("reason", INVALID_SPECIFICATIONS)
def test_invalid_pattern_error_names_location(reason):
    with pytest.raises(PatternError) as error:
        parse_pattern(INVALID_SPECIFICATIONS[reason])
    assert reason in str(error.value)
    assert not isinstance(error.value, PatternSyntaxError)


@pytest.mark.parametrize("text", ["", '{"pattern": ', "Here is your pattern", "[" * 100_000, b"\xff\x00\xfe"], ids=len)
def test_invalid_json_raises_syntax_error(text):
    with pytest.raises(PatternSyntaxError):
        parse_pattern(text)


def test_vertex_limit_is_checked_before_meshing():
    with pytest.raises(PatternError, match=r"limit is 500,000.*panel 'a'"):
        mesh_pattern(parse_pattern(make_specification({"a": make_panel([[0, 0], [900, 0], [900, 900], [0, 900]])})))


def iterate_json_entries(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iterate_json_entries(node[key])


def test_fuzzed_patterns_raise_only_pattern_error():
    generator, meshed_count = random.Random(0), 0
    replacements = [None, True, "x", [], {}, [[]], 0, 1, 2, -3, 0.5, 9, 107, 1e-9, 1e308, 10**400, np.nan]
    for _ in range(400):
        document = json.loads(sample_specification("dress"))
        container, key = generator.choice(list(iterate_json_entries(document)))
        container[key] = generator.choice(replacements)
        try:
            mesh = mesh_pattern(parse_pattern(json.dumps(document)), 4)
        except PatternError:
            continue
        assert np.isfinite(mesh.initial_positions_cm).all()
        assert (mesh.rest_lengths_cm > 0).all()
        meshed_count += 1
    assert 20 < meshed_count < 380


def test_unrelated_keys_are_ignored():
    document = json.loads(make_specification({"a": make_panel(colour="red")}, normalized_edge_loops=True))
    document |= {"parameters": {}, "parameter_order": [], "label": "mine"}
    assert parse_pattern(json.dumps(document)).panels[0].area_cm2 == 100


def test_known_labels_ignore_case_and_whitespace():
    assert parse_single_panel(label=" Arm\n").label == "arm"
    with pytest.raises(PatternError, match="printable"):
        parse_single_panel(label="arm\0")
