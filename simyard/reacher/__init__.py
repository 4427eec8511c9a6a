"""Reacher frames from joint angles, datasets of them, and the encoder that recovers the angles."""
