"""Incremental connectivity checks for a network in which one route changes."""

from simyard.transit.definitions import Array
from simyard.transit.kernels.decorators import inline_unmanaged_helper, unmanaged_helper


@inline_unmanaged_helper
def _find_root(components: Array, stop: int) -> int:
    while components[stop] != stop:
        components[stop] = components[components[stop]]
        stop = components[stop]
    return stop


@unmanaged_helper
def find_group_components(
    routes: Array,
    route_lengths: Array,
    skipped_index: int,
    demand_groups: Array,
    fixed_components: Array,
    components: Array,
    group_components: Array,
) -> int:
    """Find the components into which the demand groups fall without the route `skipped_index`.

    Args:
        fixed_components: For each stop, the lowest stop that the fixed routes join to it in both directions.
        components: Output. A component label for each stop, under the other routes.
        group_components: Output. Rows of (group, component), sorted by group. The third column is scratch space.

    Returns:
        The number of rows written to `group_components`.
    """
    last_group = group_components[:, 2]
    for stop in range(len(components)):
        components[stop], last_group[stop] = fixed_components[stop], -1
    for index in range(len(routes)):
        if index != skipped_index:
            root = _find_root(components, routes[index, 0])
            for position in range(1, route_lengths[index]):
                components[_find_root(components, routes[index, position])] = root
    for stop in range(len(components)):
        components[stop] = _find_root(components, stop)
    row_count = 0
    for index in range(len(demand_groups)):
        group, label = demand_groups[index, 0], components[demand_groups[index, 1]]
        if last_group[label] != group:
            last_group[label], group_components[row_count, 0], group_components[row_count, 1] = group, group, label
            row_count += 1
    return row_count


@unmanaged_helper
def count_missing_connections(route: Array, components: Array, group_components: Array, is_touched: Array) -> int:
    """Return how many components remain disconnected once `route` is added. `is_touched` is all 0 before and after."""
    for stop in route:
        is_touched[components[stop]] = 1
    missing_count, group, group_is_touched = 0, -1, 0
    for index in range(len(group_components)):
        if group_components[index, 0] != group:
            missing_count, group, group_is_touched = missing_count - 1, group_components[index, 0], 0
        missing_count += 1 - (group_is_touched & is_touched[group_components[index, 1]])
        group_is_touched |= is_touched[group_components[index, 1]]
    for stop in route:
        is_touched[components[stop]] = 0
    return missing_count
