"""Warp kernels of the cloth solver, for both CPU and CUDA.

Each kernel is launched over (slot, lane). A slot holds one garment's `Cloth`, and its lanes share that garment's items.
The launch dimensions therefore depend on no garment, and one captured graph serves all of them.

Results do not depend on thread scheduling: springs are solved in groups that share no vertex, and all other corrections
are accumulated as fixed-point integers, whose sum is order-independent.

mypy skips these modules, because Warp's stubs reject valid kernels. Warp's compiler checks their types.
"""

from simyard.garment.geometry.warp_setup import initialize_warp

initialize_warp()
