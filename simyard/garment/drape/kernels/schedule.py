"""The decisions made before each tick: whether a garment has finished, and whether its neighbors are searched."""

# mypy: ignore-errors

import warp as wp

from simyard.garment.drape.kernels.simd import MODULE_OPTIONS, dot_xyz, get_lane_count, load_simd, store_simd
from simyard.garment.drape.kernels.state import Cloth, Outcome, StoppingTest

wp.set_module_options(MODULE_OPTIONS)

NO_HEIGHT_CM = wp.constant(-1e9)

_MAX_SEARCH_INTERVAL_TICKS = wp.constant(8)
_TOP_BAND_CM = wp.constant(10.0)


@wp.func
def _measure_window(cloth: Cloth, vertex: int) -> None:
    """Apply GarmentCode's equilibrium test to the net displacement over the window, so that jitter cancels."""
    test, position = cloth.stopping, load_simd(cloth.position, vertex)
    displacement = position - load_simd(test.window_start_position, vertex)
    store_simd(test.window_start_position, vertex, position)
    if wp.abs(displacement[0]) + wp.abs(displacement[1]) + wp.abs(displacement[2]) >= test.max_displacement:
        wp.atomic_add(test.vertex_counts, 0, 1)
    if -displacement[1] > test.max_sinking:
        wp.atomic_add(test.vertex_counts, 1, 1)
    for column in range(2):
        is_eligible = column == 0 or position[1] >= test.min_height[vertex]
        if is_eligible and position[1] > test.layer_tops[cloth.contacts.layer[vertex], column]:
            wp.atomic_max(test.layer_tops, cloth.contacts.layer[vertex], column, position[1])


@wp.kernel
def measure_motion(cloths: wp.array[Cloth]) -> None:
    slot, vertex = wp.tid()
    cloth = cloths[slot]
    if not cloth.is_running:
        return
    search, is_window_end = cloth.search, cloth.tick % cloth.stopping.window_ticks == 0
    moved_count = wp.int32(0)
    while vertex < len(cloth.position):
        offset = load_simd(cloth.position, vertex) - load_simd(search.last_search_position, vertex)
        moved_count += wp.where(dot_xyz(offset, offset) > search.move_threshold * search.move_threshold, 1, 0)
        if is_window_end:
            _measure_window(cloth, vertex)
        vertex += get_lane_count()
    if moved_count > 0:
        wp.atomic_add(search.moved_count, 0, moved_count)


@wp.func
def _pop_fallen_layer(test: StoppingTest) -> int:
    """Return a layer whose whole top has dropped, or -1. A hem or a hood may legitimately drop far."""
    fallen_layer = wp.int32(-1)
    for layer in range(test.layer_tops.shape[0]):
        if test.layer_tops[layer, 1] < test.layer_tops[layer, 0] - _TOP_BAND_CM:
            fallen_layer = layer
        test.layer_tops[layer, 0] = NO_HEIGHT_CM
        test.layer_tops[layer, 1] = NO_HEIGHT_CM
    return fallen_layer


@wp.kernel
def begin_tick(cloths: wp.array[Cloth], outcomes: wp.array[Outcome]) -> None:
    """Stop a garment that is at rest, has fallen off or is out of frames. Schedule a search if it has moved enough."""
    slot = wp.tid()
    cloth = cloths[slot]
    if not cloth.is_running:
        return
    test, search, outcome = cloth.stopping, cloth.search, Outcome()
    outcome.frame = cloth.start_frame + float(cloth.tick) * cloth.tick_frames
    if cloth.tick % test.window_ticks == 0:
        if cloth.tick > 0 and outcome.frame >= test.min_end_frame and test.vertex_counts[0] <= test.max_moving_count:
            # GarmentCode would stop here, even if the garment is sliding off. It is at rest only if friction holds it.
            outcome.is_at_rest = 2 * test.vertex_counts[1] <= len(cloth.position)
            cloths[slot].motion.creep_end_frame = 0.0
        outcome.fallen_layer = _pop_fallen_layer(test)
        is_last_window = outcome.frame + float(test.window_ticks) * cloth.tick_frames > test.max_end_frame
        outcome.is_finished = outcome.is_at_rest or outcome.fallen_layer >= 0 or is_last_window
        test.vertex_counts[0] = 0
        test.vertex_counts[1] = 0
    is_search_due = not outcome.is_finished and (
        cloth.tick == 0
        or search.moved_count[0] > search.max_moved_count
        or search.ticks_since_search >= _MAX_SEARCH_INTERVAL_TICKS
    )
    search.moved_count[0] = 0
    if is_search_due:
        cloth.contacts.active_count[0] = 0
    outcomes[slot] = outcome
    cloths[slot].is_running = not outcome.is_finished
    cloths[slot].frame = outcome.frame
    cloths[slot].tick = cloth.tick + 1
    cloths[slot].search.is_due = is_search_due
    cloths[slot].search.ticks_since_search = wp.where(is_search_due, 0, search.ticks_since_search + 1)
