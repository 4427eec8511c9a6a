"""Pipelines that turn simulators into datasets, rewards and trained models."""
