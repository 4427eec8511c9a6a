"""Train a driving policy with sb3-contrib's MaskablePPO, and provide it to `simyard driving evaluate`.

python examples/driving_sb3.py junction --steps 20000
simyard driving evaluate --data junction --traffic reactive --inputs features --driver examples/driving_sb3.py:drive
"""

import argparse
import sys
from functools import cache

import gymnasium
from sb3_contrib import MaskablePPO

import simyard.driving.environments  # noqa: F401  (registers the environments)
from simyard.driving.config import Rules
from simyard.driving.scenes import load_scene


@cache
def load_model():
    return MaskablePPO.load("maskable_ppo.zip", device="cpu")  # simyard's cache key covers this file.


def drive(observations, masks):
    actions, _ = load_model().predict(observations, action_masks=masks, deterministic=True)
    return actions


def main():
    parser = argparse.ArgumentParser(description="Train on recording 0, and write maskable_ppo.zip.")
    parser.add_argument("data", help="a directory in INTERACTION's layout")
    parser.add_argument("--location")
    parser.add_argument("--steps", type=int, default=20_000)
    arguments = parser.parse_args()
    scene = load_scene(arguments.data, arguments.location)
    env = gymnasium.make("simyard/DrivingOptions-v0", scene=scene, rules=Rules(traffic="reactive"), inputs="features")
    model = MaskablePPO("MlpPolicy", env, n_steps=256, n_epochs=4, seed=0, device="cpu")
    model.learn(arguments.steps).save("maskable_ppo.zip")
    return 0


if __name__ == "__main__":
    sys.exit(main())
