"""Reacher beside its peers: `python -m benchmarks.reacher [PART ...]`.

The parts are render, fidelity, command, episodes, loader, step and quick. Training on a GPU is in `benchmarks.gpu`.
"""

import sys

from benchmarks.commands import start_server_with_empty_store
from benchmarks.reacher import rendering
from simyard.runtime.telemetry import disable_telemetry


def time_loaders():
    from benchmarks.reacher.loading import compare_loaders

    with start_server_with_empty_store():
        result, _ = rendering.time_reacher_command("ou --rho 0.9 --n-train 30000 --spot-check-frames 0")
        compare_loaders(result["artifact"], result["path"])


def time_steps():
    from benchmarks.reacher.training import compare_cpu_steps

    compare_cpu_steps()


def time_quick_preset():
    with start_server_with_empty_store():
        for seed, floor in enumerate(("plain", "checker", "plain")):
            arguments = f"train --preset quick --seed {seed} --render_seed {100 + seed} --floor {floor}"
            print(f"  r2_hz {rendering.time_reacher_command(arguments)[0]['r2_hz']:.3f}")


PARTS = {
    "render": rendering.compare_rates,
    "fidelity": rendering.measure_fidelity,
    "command": rendering.time_dataset_commands,
    "episodes": rendering.time_episodes,
    "loader": time_loaders,
    "step": time_steps,
    "quick": time_quick_preset,
}

if __name__ == "__main__":
    disable_telemetry()
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
