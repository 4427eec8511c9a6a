import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from simyard.errors import InputError
from simyard.reacher.datasets.diagnostics import compute_correlation_curve, compute_diagnostics
from simyard.reacher.datasets.episodefiles import read_episodes
from simyard.reacher.datasets.episodes import Episodes, collect_episodes
from simyard.runtime.children import Child, ChildCrashedError
from tests.reacher.support import write_h5

ROWS = np.arange(20.0).reshape(10, 2)


def test_offsets_are_honoured_and_rows_between_episodes_ignored():
    qpos = ROWS.copy()
    qpos[4:6] = np.nan
    episodes = read_episodes(write_h5("épisodes 1.h5", (3, 4), qpos=qpos, ep_offset=[6, 0]))
    assert episodes.qpos[:, 0].tolist() == [12, 14, 16, 0, 2, 4, 6]
    assert episodes.get_pairs(3)[1].tolist() == [[6, 7]]


@pytest.mark.parametrize("seed", range(10))
def test_episodes_laid_out_in_any_order_with_any_gaps_read_back(seed):
    generator = np.random.default_rng(seed)
    episodes = [generator.normal(size=(rows, 2)) for rows in generator.integers(1, 9, generator.integers(1, 7))]
    offsets, pieces = [0] * len(episodes), []
    for index in generator.permutation(len(episodes)):
        pieces.append(np.full((generator.integers(3), 2), np.nan))
        offsets[index] = sum(map(len, pieces))
        pieces.append(episodes[index])
    read = read_episodes(write_h5(lengths=[*map(len, episodes)], qpos=np.concatenate(pieces), ep_offset=offsets))
    assert np.array_equal(read.qpos, np.concatenate(episodes))
    assert np.array_equal(read.get_pairs(2)[1], np.concatenate([episode[2:] for episode in episodes]))


def test_other_dtypes_are_read_and_a_rewritten_file_is_reread():
    assert read_episodes(write_h5(lengths=(10,), qpos=ROWS + 1)).qpos[0, 0] == 1
    episodes = read_episodes(write_h5(qpos=ROWS.astype(">f4"), ep_len=[4.0, 6.0], ep_offset=np.uint8([0, 4])))
    assert episodes.qpos.tobytes() == ROWS.tobytes()
    assert episodes.lengths.tolist() == [4, 6]


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        ({"qpos": None}, "no dataset qpos"),
        ({"ep_len": None}, "no dataset ep_len"),
        ({"qpos": np.zeros((10, 3))}, r"shape \(rows, 2\), not float64 of shape \(10, 3\)"),
        ({"qpos": np.full((10, 2), b"x")}, "must be numbers"),
        ({"qpos": np.zeros((0, 2))}, "has 0 rows"),
        ({"ep_len": 10}, "ep_len must be numbers of shape"),
        ({"ep_len": [4, 5]}, "adds up to 9 rows, but qpos has 10"),
        ({"ep_len": [-1, 11]}, r"ep_len\[0\] is -1"),
        ({"ep_len": [4.5, 5.5]}, "not a whole number"),
        ({"ep_offset": [0]}, "ep_offset has 1 entries"),
        ({"ep_offset": [0, 5]}, "episode 1 .* past qpos's 10 rows"),
        ({"ep_offset": [0, 3]}, "episode 0 .* runs into another"),
        ({"qpos": np.where(ROWS == 13, np.nan, ROWS)}, "wrist angle of NaN at episode 1, step 2"),
        ({"qpos": np.where(ROWS == 0, np.inf, ROWS)}, "shoulder angle of inf at episode 0, step 0"),
    ],
)
def test_invalid_file_is_refused_with_its_name_and_the_cause(datasets, cause):
    with pytest.raises(InputError, match=rf"episodes\.h5: .*{cause}"):
        read_episodes(write_h5(lengths=(4, 6), **{"qpos": ROWS} | datasets))


def test_missing_truncated_and_foreign_files():
    os.truncate(write_h5("cut.h5"), 2500)
    Path("text.h5").write_text("not HDF5")
    for name, cause in {
        "absent.h5": "No such file",
        "cut.h5": "truncated",
        "text.h5": "as HDF5",
        ".": "directory",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_episodes(Path(name))


def test_oversized_file_is_refused_before_reading():
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("qpos", (10**12, 2), "f8", chunks=(1000, 2))
    with pytest.raises(InputError, match="1 to 100,000,000"):
        read_episodes(Path("huge.h5"))


def test_diagnostics_match_the_original(reference, golden):
    episodes = read_episodes(reference / "reacher/episodes_small.h5")
    for expected in golden["diagnostics"].values():
        figures = {"delta": expected["delta"]} | compute_diagnostics(episodes, expected["delta"])
        assert list(figures) == list(expected)
        for name, value in expected.items():
            # The reference p-values, near 1e-35, come from an older SciPy and differ from 1.18's in the seventh digit.
            assert figures[name] == pytest.approx(value, rel=1e-5 if name.startswith("shapiro_p") else 1e-9, abs=0)


def test_diagnostics_of_few_pairs_and_of_a_joint_that_never_moves():
    shoulder = np.random.default_rng(0).exponential(size=50)
    episodes = Episodes(np.column_stack([shoulder, np.ones(50)]), np.array([50]))
    figures, centred = compute_diagnostics(episodes, 2), shoulder[:-2] - shoulder[:-2].mean()
    assert figures["skew_shoulder"] == pytest.approx((centred**3).mean() / centred.var() ** 1.5)
    assert figures["shapiro_p_shoulder"] < 0.01
    assert figures["rho_wrist"] is figures["kurtosis_wrist"] is figures["rho_mean"] is None
    assert compute_correlation_curve(episodes, 3)["delta"] == [1, 2, 3, 4, 8, 16, 32]


def step_dm_control(seed):
    from dm_control import suite

    generator = np.random.default_rng((seed, 0))
    environment = suite.load("reacher", "hard", task_kwargs={"random": int(generator.integers(2**32))})
    rows = []
    for actions in generator.uniform(-1, 1, (2, 200, 2)):
        rows.append(environment.reset().observation["position"])
        rows += [[environment.step(action) for _ in range(2)][-1].observation["position"] for action in actions]
    return np.array(rows)


def test_collected_episodes_are_those_of_stepping_dm_control():
    episodes = collect_episodes(2, seed=7)
    with Child(env={"MUJOCO_GL": "disable"}) as child:
        expected = child.call(step_dm_control, 7)
    assert episodes.lengths.tolist() == [201, 201]
    np.testing.assert_allclose(episodes.qpos, expected, atol=1e-9)


def record_and_exit_without_closing(path):
    file = h5py.File(path, "w", libver="latest")
    file["qpos"], file["ep_len"] = ROWS, [4, 6]
    file.swmr_mode = True
    file.flush()
    os._exit(1)


def test_file_left_open_by_a_killed_swmr_recorder_is_read(tmp_path):
    with Child() as child, pytest.raises(ChildCrashedError):
        child.call(record_and_exit_without_closing, tmp_path / "killed.h5")
    assert np.array_equal(read_episodes(tmp_path / "killed.h5").qpos, ROWS)
