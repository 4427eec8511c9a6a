from dataclasses import replace
from pathlib import Path

import geojson
import numpy as np
import pytest

from simyard.errors import InputError
from simyard.transit.city import number_stops
from simyard.transit.cityfiles import find_cities, read_city, write_city
from simyard.transit.geography import is_georeferenced
from simyard.transit.geojsonfiles import write_network_geojson
from simyard.transit.routefiles import RouteSet, format_route_sets, read_route_sets
from simyard.transit.routes import DirectedRoute
from tests.transit.support import make_one_way_ring

TEXT_IDS = ("North-East", "007", "Hill #2", "Gare d'Été - Quai, 1")
TNTP_LINKS = [(1, 3, 1), (1, 4, 2), (5, 2, 0), (3, 4, 6), (3, 4, 7), (4, 5, 2), (5, 3, 3), (4, 3, 5), (5, 6, 1)]
TNTP_FILES = {
    "Zone_net.tntp": "<NUMBER OF ZONES> 2\n<FIRST THRU NODE> 3\n<NUMBER OF LINKS> 9\n<END OF METADATA>\n\n"
    "~\tinit_node\tterm_node\tcapacity\tlength\tfree_flow_time\tb\t;\n"
    + "".join(f"\t{first}\t{second}\t900\t1\t{minutes}\t0.15;\n" for first, second, minutes in TNTP_LINKS),
    "Zone_trips.tntp": "<NUMBER OF ZONES> 2\n<END OF METADATA>\n\nOrigin \t1\n 1 : 0.0; 2 : 60.5;\n\nOrigin 2\n1:4;\n",
    "Zone_node.tntp": "Node\tX\tY\t;\n3\t0\t0\t;\n4\t10\t0\t;\n5\t10\t20\t;\n",
}


def write_files(files):
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")


def read_routes(text, stop_ids=None):
    write_files({"routes.txt": text})
    return read_route_sets(Path("routes.txt"), stop_ids or number_stops(3))


def test_city_with_text_ids_one_way_links_and_shapes_round_trips():
    city = replace(
        make_one_way_ring(), stop_ids=TEXT_IDS, stop_names=["a", "", 'b, "c"', "1.500"], has_synthetic_demand=True
    )
    write_city(replace(city, link_shapes={(0, 1): np.array([[0.5, -0.25]])}), "ring")
    copy = read_city("ring")
    for name in ("stop_ids", "stop_names", "street_minutes", "demand", "positions", "has_synthetic_demand"):
        assert np.array_equal(getattr(copy, name), getattr(city, name))
    assert copy.link_shapes[0, 1].tolist() == [[0.5, -0.25]]


def test_link_without_a_row_back_is_one_way_with_a_warning(caplog):
    nodes, links = "id,lat,lon\n30,0,0\n0,0,1\n7,1,1\n", "from,to,travel_time\n30,0,1\n0,30,1\n0,7,2\n7,30,3\n"
    write_files({"t_nodes.txt": nodes, "t_links.txt": links, "t_demand.txt": "from,to,demand\n7,0,5\n"})
    city = read_city("t")
    assert (city.stop_ids, city.leg_minutes[2, 1], city.demand[2, 1]) == (("30", "0", "7"), 4, 5)
    assert "are one-way: 2, such as from 0 to 7" in caplog.text


@pytest.mark.parametrize("stop_ids", [TEXT_IDS, number_stops(4), ("4", "3", "10", "0"), ("<c>", "-x", "y-", "a|b")])
def test_route_sets_round_trip_with_frequencies_and_names(stop_ids):
    routes = [[0, 1, 2, 3], DirectedRoute(((2, 0, 2),)), DirectedRoute(((3, 2), (2, 1, 3)))]
    sets = [RouteSet("2027", routes, [4, 1 / 3, 0], ["Express #1 - 2", "", "b"]), RouteSet("7", routes[:1], [12])]
    sets += [RouteSet("8", routes[:1]), RouteSet("9", routes)]
    assert read_routes(format_route_sets(sets, stop_ids), stop_ids) == sets


@pytest.mark.parametrize(
    "text",
    ["1-2\n2-3\n7,5\n4\n", "A\n2\n1-2\n2-3\n\nFrequencies:\n7.5 # peak\n4\n\n2\n1-2\n2-3", "1-2\n2-3\n7.5\n4\n\n1-2\n"],
)
def test_frequency_formatting_variants_are_read(text):
    assert read_routes(text)[0].frequencies == [7.5, 4]


@pytest.mark.parametrize(
    ("text", "stop_ids", "cause"),
    [
        ("1-2\n2-3\n4\n", None, "line 3: 1 frequencies follow 2 routes"),
        ("1-2\n2-3\n4 an hour\n6 an hour\n", None, "line 3: '4 an hour' belongs to no set"),
        ("1-2\nHeadways\n10\n", None, "line 3: '10' belongs to no set"),
        ("1-2\n1,200\n", None, "line 2: 1,200 could hold"),
        ("a-b\nb-x\n", ("a", "b"), "line 2: there is no stop x in this city"),
        ("1-2\n", ("a", "b"), "line 1: there is no stop 1 in this city"),
        ("a b\n", ("a", "b"), "line 1: 'a b' is not a route"),
        ("a-b-c\n", ("a", "c", "a-b", "b-c"), "can be split into stop ids in two ways"),
    ],
)
def test_ambiguous_or_unknown_route_text_is_refused(text, stop_ids, cause):
    with pytest.raises(InputError, match=cause):
        read_routes(text, stop_ids)


def test_tntp_centroids_move_to_their_nearest_street_node():
    write_files(TNTP_FILES)
    city = read_city("Zone_net.tntp")
    assert city.stop_ids == ("3", "4", "5")
    assert city.street_minutes.tolist() == [[0, 6, np.inf], [5, 0, 2], [3, np.inf, 0]]
    assert city.demand.tolist() == [[0, 0, 60.5], [0, 0, 0], [4, 0, 0]]
    assert city.positions.tolist() == [[0, 0], [10, 0], [10, 20]]
    Path("Zone_node.tntp").unlink()
    (files,) = find_cities(Path.cwd())
    positions = files.read().positions
    assert np.hypot(*(positions[0] - positions[1])) == pytest.approx(5.5)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("Zone_net.tntp", "LINKS> 9", "LINKS> 10", "announces 10 links, but has 9"),
        ("Zone_net.tntp", "900\t1\t6", "900\t1\tsix", "line 10: .* is not a link"),
        ("Zone_trips.tntp", "1:4", "6:4", "line 8: zone 6 has demand"),
        ("Zone_trips.tntp", "1:4", "1:-4", "line 8: .* 0 or more trips"),
        ("Zone_node.tntp", "4\t10", "9\t10", "lacks the position of node 4"),
    ],
)
def test_invalid_tntp_file_is_refused(name, old, new, cause):
    write_files(TNTP_FILES | {name: TNTP_FILES[name].replace(old, new)})
    with pytest.raises(InputError, match=cause):
        read_city("Zone")


def test_geojson_follows_shapes_and_one_way_detours():
    ring = make_one_way_ring()
    city = replace(ring, positions=ring.positions / 100 + (32.5, 0.3), link_shapes={(0, 1): np.array([[32.505, 0.29]])})
    assert (is_georeferenced(city), is_georeferenced(ring)) == (True, False)
    write_network_geojson(Path("map.geojson"), city, [[0, 1]], [{"route": 1}], {"change": np.array([1, np.nan, 0, 0])})
    collection = geojson.loads(Path("map.geojson").read_text())
    route, first_stop, second_stop, *_ = collection["features"]
    assert collection.is_valid
    assert route["geometry"]["coordinates"] == [
        [[32.5, 0.3], [32.505, 0.29], [32.51, 0.3]],
        [[32.51, 0.3], [32.51, 0.31], [32.5, 0.31], [32.5, 0.3]],
    ]
    assert (first_stop["properties"]["change"], second_stop["properties"]["change"]) == (1, None)
