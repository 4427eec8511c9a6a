"""Rewards for sewing patterns: how near a pattern's drape comes to a GarmentCodeData sample's.

`client` and `grpo` are for a trainer's process, and import neither Warp nor Prefect.
"""
