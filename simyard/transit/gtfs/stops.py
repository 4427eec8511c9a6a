"""Merge the stops of a feed by station and by distance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from simyard.transit.definitions import Array
from simyard.transit.geography import get_degree_lengths_m
from simyard.transit.gtfs.schedule import Trip


class MergedStops(NamedTuple):
    """The stops of a city that is made from a feed."""

    table: pd.DataFrame
    """The row of stops.txt that gives each merged stop its id, name and position."""
    indices: Array
    """The merged stop of each row of stops.txt, or -1 if no served stop is near it."""


def merge_stops(stops: pd.DataFrame, trips: Sequence[Trip], radius_m: float) -> MergedStops:
    """Replace platforms by their stations. Then, busiest first, each takes the free ones within `radius_m`.

    A merged stop is therefore never wider than two radii, however dense the stops along a street are.
    """
    degrees = stops[["stop_lon", "stop_lat"]].to_numpy(float, na_value=np.nan)
    has_position = np.isfinite(degrees).all(axis=1)
    parents = pd.Index(stops["stop_id"]).get_indexer(stops["parent_station"])
    stations = np.where((parents >= 0) & has_position[parents], parents, np.arange(len(stops)))
    stations = stations[stations]  # A boarding area's parent is a platform.
    departure_counts = np.zeros(len(stops))
    for trip in trips:
        np.add.at(departure_counts, stations[trip.stops], trip.departure_count)

    located = np.flatnonzero(has_position)
    points_m = degrees * get_degree_lengths_m(float(degrees[departure_counts > 0, 1].mean()))
    tree, centers = KDTree(points_m[located]), np.full(len(stops), -1)
    for station in np.argsort(-departure_counts, kind="stable")[: np.count_nonzero(departure_counts)]:
        if centers[station] < 0:
            nearby = located[tree.query_ball_point(points_m[station], radius_m)] if radius_m else np.array([station])
            centers[nearby[centers[nearby] < 0]] = station
    rows = np.unique(centers[centers >= 0])
    return MergedStops(stops.iloc[rows], pd.Index(rows).get_indexer(centers[stations]))
