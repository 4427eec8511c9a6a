"""The fast renderer, the episode writer and the dataset loader beside their peers."""

import os
import shutil
import time
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.commands import start_server_with_empty_store, time_command
from simyard.reacher.config import RenderConfig
from simyard.reacher.gl import require_gl
from simyard.reacher.render import compute_fidelity, render


def time_dm_control(size_px, frame_count):
    """Return the CPU time [s] for each frame of a plain dm_control loop, excluding its start-up."""
    from dm_control import suite

    physics = suite.load("reacher", "hard").physics
    physics.named.model.geom_pos["target", :2] = 0.1
    physics.render(size_px, size_px, camera_id=0)
    started_s = time.process_time()
    for pose in np.random.default_rng().normal(size=(frame_count, 2)):
        physics.data.qpos[:] = pose
        physics.forward()
        physics.render(size_px, size_px, camera_id=0)
    return (time.process_time() - started_s) / frame_count


@cache
def measure_peer_frame_s(size_px):
    with require_gl().start_child() as child:
        frame_s = child.call("benchmarks.reacher.rendering:time_dm_control", size_px, 60)
    print(f"dm_control at {size_px} px on {require_gl()}: {1 / frame_s:.1f} frames per CPU second")
    return frame_s


def compare_rates(round_count=4, batch_count=16, batch_size=128):
    """Print the frames per CPU second of `render(poses)[:]` on one thread, alternating with dm_control's loop."""
    with require_gl().start_child() as child:
        for size_px in (64, 224):
            config, samples = RenderConfig(size_px=size_px), []
            render([[0, 0]], config)
            for batches in np.random.default_rng().normal(size=(round_count, batch_count, batch_size, 2)):
                peer_s = child.call("benchmarks.reacher.rendering:time_dm_control", size_px, 15)
                started_s = time.process_time()
                for poses in batches:
                    render(poses, config, workers=1)[:]
                samples.append((peer_s, (time.process_time() - started_s) / (batch_count * batch_size)))
            peer_rate, rate = 1 / np.median(samples, axis=0)
            print(
                f"{size_px} px, frames per CPU second: {rate:,.0f}; dm_control {peer_rate:.1f}; {rate / peer_rate:.0f}x"
            )


def measure_fidelity(scene_count=12, frame_count=24):
    """Print the error against MuJoCo in new random scenes: half with the default colours, half with random ones."""
    generator = np.random.default_rng()
    for index in range(scene_count):
        scene = {"size_px": round(32 * 16 ** generator.random()), "floor": generator.choice(["plain", "checker"])}
        scene["target"] = generator.uniform(-0.25, 0.25, 2).round(3).tolist() if index % 3 else None
        for part in ("arm", "target", "floor", "checker") if index % 2 else ():
            scene[f"{part}_color"] = generator.random(3).round(2).tolist()
        poses = generator.uniform(-np.pi, np.pi, (frame_count, 2))
        expected = render(poses, RenderConfig(renderer="mujoco", **scene))
        figures = compute_fidelity(render(poses, RenderConfig(**scene))[:], expected[:], expected.background)
        print(f"{figures['psnr_db']:.1f} dB, arm error {figures['arm_mae']:.2f}:", *scene.values(), flush=True)


def time_reacher_command(arguments):
    result, wall_s, peak_mb = time_command(f"simyard reacher {arguments}")
    print(f"{arguments}: {wall_s:.1f} s, peak {peak_mb:,.0f} MB, {result.get('steps') or result}", flush=True)
    return result, wall_s


def time_dataset_commands():
    loop_s = 200_000 * measure_peer_frame_s(64)
    render([[0, 0]])  # The kernel is compiled once for each install.
    with start_server_with_empty_store():
        _, wall_s = time_reacher_command("ou --rho 0.95")
        print(f"  the dm_control loop needs {loop_s:,.0f} s on one core: {loop_s / wall_s:.0f}x")
        time_reacher_command("ou --rho 0.95")
        for arguments in ("ou --rho 0.9", "traj --delta 8", "ou --rho 0.5 --render_seed 1 --n_train 1000000"):
            shutil.rmtree("data")
            time_reacher_command(arguments)


def time_episodes(counts=(100, 1000)):
    """Print the time of `reacher episodes` beside that of dm_control's rendering alone, extrapolated from 60 frames."""
    frame_s = measure_peer_frame_s(224)
    render([[0, 0]])
    with start_server_with_empty_store():
        for count in counts:
            started_s = sum(os.times()[2:4])
            result, wall_s = time_reacher_command(
                f"episodes --n-episodes {count} --episode-seed {count} --out {count}.h5"
            )
            cpu_s, peer_s = sum(os.times()[2:4]) - started_s, 201 * count * frame_s
            size = f"{Path(result['path']).stat().st_size / 1e6:,.0f} MB"
            print(f"  {size}, {cpu_s:.1f} CPU s; dm_control needs {peer_s:,.0f} s: {peer_s / wall_s:.0f}x in wall time")
