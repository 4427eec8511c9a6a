import shutil

import fsspec
import pytest
import yaml
from plyfile import PlyData

from simyard.errors import InputError
from simyard.garment.meshfiles import format_obj, read_surface
from simyard.garment.propsfiles import parse_dataset_properties, read_sim_props
from simyard.garment.rewards.ground_truth.index import open_index
from simyard.garment.rewards.ground_truth.meshes import get_truth_version, read_truth
from simyard.store import Store


def build_index(root):
    return open_index(Store("store"), str(root))


def read_sample_mesh(sample):
    return read_truth(sample.truth, get_truth_version(sample.truth))


def get_problems(index):
    return {(problem["kind"], problem["place"]): problem["reason"] for problem in index.problems}


@pytest.fixture
def partition(example):
    return example / "gcd/garments_0/default_body"


@pytest.mark.parametrize("remote", [False, True])
def test_both_layouts_give_each_sample_its_mesh_body_and_material(example, partition, remote, request):
    stiff, root = example / "gcd/garments_1/default_body", example / "gcd"
    (stiff / "data").mkdir()
    for name in ("skirt", "dress"):
        shutil.move(stiff / name, stiff / "data")
    other = shutil.copytree(partition / "top", partition.with_name("random_body") / "top")
    (other / "top_body_measurements.yaml").write_bytes(b"\xef\xbb\xbfbody:\r\n    body_sample: 01234  # tall\r\n")
    (other / "top_sim.obj").write_text(format_obj(read_surface(other / "top_sim.ply")))
    (other / "top_sim.ply").unlink()
    (partition / "trousers/trousers_body_measurements.yaml").unlink()
    if remote:
        fsspec.filesystem("s3").put(str(root), root := request.getfixturevalue("s3_url"), recursive=True)

    index = build_index(root)
    assert index.count_samples() == 5
    assert list(get_problems(index)) == [("default_material", "garments_0/random_body")]
    names = ("top", "trousers", "skirt", "random_body/top", "garments_1/default_body/dress")
    top, trousers, skirt, random_top, dress = samples = [index.find_sample(name) for name in names]
    assert [sample.body.name for sample in samples] == ["mannequin", "mean_all", "mannequin", "01234", "mannequin"]
    assert [sample.props.material.garment_edge_ke for sample in (top, trousers, skirt, dress)] == [1, 1, 100, 100]
    assert (top.body.measurements_cm[0], random_top.props) == (172, None)
    assert skirt.truth.path == "garments_1/default_body/data/skirt/skirt_sim.ply"
    assert read_sample_mesh(random_top).vertices == pytest.approx(read_sample_mesh(top).vertices)
    for unknown in ("", "data", "garments_0/default_body/dress", "body/top", "../default_body/top", f"{partition}/top"):
        assert index.find_sample(unknown) is None


@pytest.mark.parametrize("root", ["", "gcd/garments_0", "gcd/garments_0/default_body"])
def test_the_root_may_be_above_or_below_the_batches(example, root):
    sample = build_index(example / root).find_sample("garments_0/default_body/top")
    assert len(read_sample_mesh(sample).faces) > 1000
    assert sample.props


def test_duplicates_and_unreadable_samples_are_reported(example, partition):
    mesh = (partition / "top/top_sim.ply").read_bytes()
    contents = {
        "short": mesh[:-1],
        "empty": b"",
        "html": b"<html>",
        "bare": mesh.replace(b"element face", b"element x"),
    }
    for name, content in (contents | {"nameless": mesh, "outside": mesh, "text": mesh, "none": None}).items():
        (partition / name).mkdir()
        if content is not None:
            (partition / name / f"{name}_sim.ply").write_bytes(content)
    PlyData(PlyData.read(partition / "top/top_sim.ply").elements, text=True).write(partition / "text/text_sim.ply")
    (partition / "nameless/nameless_body_measurements.yaml").write_text("body: [")
    (partition / "outside/outside_body_measurements.yaml").write_text("body: {body_sample: ../mannequin}")
    for name in ("trousers", "top"):
        shutil.copytree(partition / name, example / "gcd/garments_1/default_body" / name)
    (partition / "top/top_sim.ply").write_bytes(mesh[:5000])

    index = build_index(example / "gcd")
    expected = {
        ("unreadable", "garments_0/default_body/bare"): "no faces",
        ("unreadable", "garments_0/default_body/empty"): "is empty",
        ("unreadable", "garments_0/default_body/html"): "expected 'ply'",
        ("unreadable", "garments_0/default_body/nameless"): "not valid YAML",
        ("unreadable", "garments_0/default_body/none"): "no such file",
        ("unreadable", "garments_0/default_body/outside"): "must name the sample's body",
        ("unreadable", "garments_0/default_body/short"): "cut short",
        ("unreadable", "garments_0/default_body/top"): "cut short",
        ("duplicate", "garments_0/default_body/top"): "garments_1/default_body/top has the same id",
        ("duplicate", "garments_1/default_body/trousers"): "garments_0/default_body/trousers has the same id",
    }
    assert get_problems(index).keys() == expected.keys()
    assert all(expected[key] in reason for key, reason in get_problems(index).items())
    assert [index.find_sample(name).name[:10] for name in ("top", "trousers")] == ["garments_1", "garments_0"]
    assert index.count_samples() == 5

    (partition / "short/short_sim.ply").write_bytes(mesh)
    assert build_index(example / "gcd").find_sample("short").error is None


def test_unopened_archives_are_named(example, tmp_path):
    for root in (example / "gcd", tmp_path / "closed"):
        (root / "garments_2/default_body").mkdir(parents=True)
        (root / "garments_2/default_body/data.tar.gz").touch()
    assert list(get_problems(build_index(example / "gcd"))) == [
        ("unopened_archive", "garments_2/default_body/data.tar.gz")
    ]
    with pytest.raises(InputError, match=r"only unopened archives .*garments_2/default_body/data\.tar\.gz"):
        build_index(tmp_path / "closed")
    with pytest.raises(InputError, match="holds no samples"):
        build_index(example / "bodies")


@pytest.mark.parametrize("before", ["", "generator: {sim: {config: 1}, stats: [[1], {a: 2}]}\n", "ke: &ke 500\n"])
def test_batch_properties_equal_a_full_parse(tmp_path, before):
    ke = "*ke" if "&" in before else "500"
    text = f"{before}sim:\n  stats: {{a: [1]}}\n  config:\n    material: {{garment_edge_ke: {ke}}}\n    ground: yes\n"
    (tmp_path / "props.yaml").write_text(text)
    props = parse_dataset_properties(text.encode(), "props.yaml").props
    assert props == read_sim_props(tmp_path / "props.yaml")[0]
    assert props.material.garment_edge_ke == yaml.safe_load(text)["sim"]["config"]["material"]["garment_edge_ke"]


@pytest.mark.parametrize("text", ["", "[1]", "sim: 3", "sim: {stats: {}}", "sim: {config: {a: [", "sim: {config: 2}"])
def test_batch_properties_without_settings_are_refused(text):
    with pytest.raises(InputError, match=r"props\.yaml"):
        parse_dataset_properties(text.encode(), "props.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("body:\n  height: 172\n", "head_l"),
        ("body:\n  body_sample: a\n  body_sample: b\n", "twice"),
        ("body: {body_sample: a, body_sample: b}", "twice"),
    ],
)
def test_incomplete_or_duplicate_measurements_are_reported(example, partition, text, message):
    (partition / "top/top_body_measurements.yaml").write_text(text)
    assert message in build_index(example / "gcd").find_sample("top").error
