"""Rendering of the two-link arm: a compiled ray caster, and MuJoCo."""

from simyard.reacher.render.renderer import compute_fidelity, compute_psnr, render

__all__ = ["compute_fidelity", "compute_psnr", "render"]
