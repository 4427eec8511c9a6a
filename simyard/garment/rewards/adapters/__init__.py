"""Reward functions for trainers other than TRL. They share the logic of `grpo.GarmentReward`."""
