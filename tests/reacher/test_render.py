import numpy as np
import pytest

from simyard.errors import InputError
from simyard.reacher.config import RenderConfig
from simyard.reacher.datasets.datasetfiles import detect_floor
from simyard.reacher.frames import Frames, compute_channel_statistics
from simyard.reacher.gl import find_gl, require_gl
from simyard.reacher.render import compute_fidelity, render

FLOORS = pytest.mark.parametrize("floor", ["plain", "checker"])


@pytest.fixture
def golden_gl(gl):
    """Other drivers draw other pixels."""
    if "llvmpipe" not in gl.driver or "Mesa 22.3" not in gl.driver:
        pytest.skip("the stored frames were drawn by Mesa 22.3's llvmpipe")


def assert_matches_reference(images, expected, empty):
    figures = compute_fidelity(images, expected, empty)
    assert figures["psnr_db"] >= 54
    assert figures["arm_mae"] <= 0.6
    assert figures["pixels_off_per_frame"] <= 1.5


@FLOORS
def test_fast_frames_match_the_originals(reference, floor):
    golden = np.load(reference / f"reacher/frames_{floor}.npz")
    assert_matches_reference(render(golden["qpos"], RenderConfig(floor=floor))[:], golden["img"], golden["empty"])
    assert detect_floor(golden["img"]) == floor


@FLOORS
def test_fast_frames_match_mujoco_on_other_poses(golden_gl, floor):
    poses = np.random.default_rng(31).uniform(-7, 7, (100, 2))
    expected = render(poses, RenderConfig(renderer="mujoco", floor=floor))
    assert_matches_reference(render(poses, RenderConfig(floor=floor))[:], expected[:], expected.background)


@FLOORS
def test_mujoco_frames_are_bit_identical_to_the_originals(reference, golden_gl, floor):
    golden = np.load(reference / f"reacher/frames_{floor}.npz")
    assert (render(golden["qpos"][::5], RenderConfig(renderer="mujoco", floor=floor))[:] == golden["img"][::5]).all()


@pytest.mark.parametrize(
    "scene",
    [
        {"size_px": 51, "floor": "checker", "target": None},  # Samples lie within 0.001 px of the walls.
        {"size_px": 87, "target": (-0.25, 0.07), "arm_color": (0.2, 1, 0.6), "target_color": (0.9, 0.9, 0.1)},
        {"size_px": 301, "floor": "checker", "floor_color": (0.6, 0.5, 0.5), "checker_color": (0.3, 0.1, 0.7)},
    ],
)
def test_fast_frames_match_mujoco_in_other_scenes(golden_gl, scene):
    poses = np.random.default_rng(scene["size_px"]).uniform(-4, 4, (3000 // scene["size_px"], 2))
    expected = render(poses, RenderConfig(renderer="mujoco", **scene))
    figures = compute_fidelity(render(poses, RenderConfig(**scene))[:], expected[:], expected.background)
    assert figures["psnr_db"] >= 54
    assert figures["arm_mae"] <= 0.6


@pytest.mark.parametrize("size_px", [32, 224, 512])
def test_target_and_colours_are_drawn_where_the_camera_projects_them(size_px):
    colours = {"arm_color": "0,1,0", "target_color": "1,0,0", "floor_color": "0,0,0.5"}
    shown, hidden = (
        render([[0, 0]], RenderConfig(size_px=size_px, target=target, **colours))[0]
        for target in ("-0.15, -0.1", "None")
    )

    def get_brightest_channel(image, x, y):
        px_per_m = size_px / 2 / np.tan(np.pi / 8) / 0.73
        return image[:, int(size_px / 2 - y * px_per_m), int(size_px / 2 + x * px_per_m)].argmax()

    assert [get_brightest_channel(shown, *point) for point in ((-0.15, -0.1), (0.08, 0), (0.1, 0.1))] == [0, 1, 2]
    assert get_brightest_channel(hidden, -0.15, -0.1) == 2


def test_output_larger_than_the_kernels_buffer_is_complete():
    poses, config = np.random.default_rng(2).normal(size=(250, 2)), RenderConfig(size_px=512)
    frames = render(poses, config, workers=1)
    assert len(frames.pixels) > 1 << 19
    assert (frames[::-31] == render(poses[::-31], config)[:]).all()


def test_frames_are_indexed_like_an_array():
    frames = render([[0, 1], [2, 3], [4, 5]])
    images = np.asarray(frames)
    assert images.shape == (3, 3, 64, 64)
    for index in (0, -1, np.int64(1), [2, 0], slice(1, None), slice(0, 0), np.array([True, False, True])):
        assert np.array_equal(frames[index], images[index])
    assert np.array_equal(list(frames), images)
    assert np.array_equal(frames.get_channels_last(slice(None)), images.transpose(0, 2, 3, 1))
    with pytest.raises(IndexError):
        frames[3]


@pytest.mark.parametrize("size_px", [17, 700])
def test_mujoco_draws_any_size(gl, size_px):
    images = render([[0.5, 1]], RenderConfig(renderer="mujoco", floor="checker", size_px=size_px))[:]
    assert images.shape == (1, 3, size_px, size_px)
    assert detect_floor(images) == "checker"


def test_broken_backend_is_skipped(gl, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "nonsense")
    assert find_gl().backend in ("egl", "osmesa", "glfw")


def test_without_gl_the_packages_are_named(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    with pytest.raises(InputError, match="libosmesa6"):
        require_gl()


def test_fingertip_position_matches_forward_kinematics():
    poses = np.random.default_rng(0).uniform(-np.pi, np.pi, (300, 2))
    angles = poses.cumsum(axis=1)
    x, y = 0.12 * np.cos(angles).sum(axis=1), 0.12 * np.sin(angles).sum(axis=1)
    visible = (np.hypot(x - 0.1, y - 0.1) > 0.07) & (np.hypot(x, y) > 0.03)
    px_per_m = 32 / np.tan(np.pi / 8) / 0.735
    tips = render(poses)[:][np.arange(300), :, (32 - y * px_per_m).astype(int), (32 + x * px_per_m).astype(int)]
    assert (tips[visible, 0] > tips[visible, 2]).all()  # Orange, on a blue floor.


def test_frames_do_not_depend_on_the_number_of_workers():
    poses = np.random.default_rng(1).normal(size=(1100, 2))
    assert (render(poses, workers=1)[:] == render(poses, workers=3)[:]).all()


@pytest.mark.parametrize("poses", [[[0, np.nan]], [[np.inf, 0]], [[1e308, 1e308]], [[1, 2, 3]], np.zeros((0, 2))])
def test_invalid_poses_are_refused(poses):
    with pytest.raises(InputError):
        render(poses)


@pytest.mark.parametrize("size_px", [8, 300])
def test_frames_are_lossless_and_their_statistics_exact(size_px):
    generator = np.random.default_rng(size_px)
    images = generator.integers(0, 256, (20, 3, size_px, size_px), np.uint8)
    images = np.where(generator.random(images.shape) < 0.2, images, images[0])
    frames, rows = Frames.compress(images), np.array([19, 0, 3, 3])
    assert (frames[:] == images).all()
    assert (frames[rows] == images[rows]).all()
    mean, std = compute_channel_statistics(frames.compute_moments())
    np.testing.assert_allclose(mean, (images / 255).mean(axis=(0, 2, 3)), rtol=1e-7)
    np.testing.assert_allclose(std, (images / 255).std(axis=(0, 2, 3)), rtol=1e-7)
