import csv
import shutil
import zipfile
from pathlib import Path

import gtfs_guru
import numpy as np
import pytest

from simyard.transit.city import City
from simyard.transit.cityfiles import read_city, write_city
from simyard.transit.routefiles import read_route_set
from tests.transit.feeds import FEED, write_feed
from tests.transit.support import make_one_way_ring

IMPORT = ("transit", "import-gtfs", "town_gtfs", "--out", "city", "--force")


def read_route_lines():
    return Path("city/routes.txt").read_text().splitlines()[2:]


def test_import_merges_stops_and_derives_links_routes_and_frequencies(cli):
    write_feed()
    result, city = cli.run_json(*IMPORT), read_city("city/town")
    assert (result["date"], result["ignored_routes"], result["synthetic_demand"]) == ("2027-01-05", ["r3"], True)
    assert (city.stop_ids, city.stop_names[:2]) == (("HUB", "NA", "007", "D"), ["Central", "Mill, north side"])
    assert read_route_lines() == ["007-NA-HUB  # 1 Lake line", "HUB>D>007>HUB  # 2", "0.5", "4.0"]
    assert city.street_minutes[[0, 1, 2, 1, 0, 3], [1, 2, 1, 0, 3, 0]] == pytest.approx([3.23, 8.77, 9, 4, 6, 6])
    assert city.link_shapes[1, 2] == pytest.approx(np.array([[8.02, 49.99]]))
    score = cli.run_json("transit", "score", "--city", "city", "--routes-file", "city/routes.txt")
    assert (score["feasible"], score["synthetic_demand"], score["vehicles"]) == (True, True, [1, 2])
    assert city.total_demand == pytest.approx(20 * 5)
    assert "already holds town_nodes.txt" in cli.get_input_error(*IMPORT[:-1])
    cli.run_json(*IMPORT, "--one-way-links", "--terminals", "existing")
    assert (read_city("city").has_link[3, 0], read_city("city").terminal.tolist()) == (
        False,
        [True, False, True, False],
    )


def test_import_selects_trips_by_day_and_hours(cli):
    write_feed()
    for date, hours in (("2027-01-09", "0-1"), ("20270108", "23:30-00:31"), ("2027-01-08", "24-25")):
        cli.run_json(*IMPORT, "--date", date, "--hours", hours)
        assert read_route_lines()[0] == "HUB>NA  # 1 Lake line"
    assert not Path("city/town_shapes.geojson").exists()
    cli.run_json(*IMPORT, "--date", "2027-01-10")
    assert read_route_lines() == ["HUB>007  # 1 Lake line", "0.5"]
    assert cli.run_json(*IMPORT, "--route-types", 4)["stop_count"] == 2
    assert "no trip starts on 2027-01-04" in cli.get_input_error(*IMPORT, "--date", "2027-01-04")
    assert "no route in the feed has" in cli.get_input_error(*IMPORT, "--routes", "9")


def test_user_demand_is_summed_by_merged_stop(cli):
    write_feed()
    Path("od.csv").write_text("from,to,demand\nP1,NA,10\nP2,b-2,5\nX,007,2\nP1,P2,1\n")
    result, city = cli.run_json(*IMPORT, "--demand", "od.csv"), read_city("city")
    assert (city.demand[0, 1], city.total_demand, city.has_synthetic_demand) == (15, 15, False)
    assert result["ignored_demand_per_hour"] == 3


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("stops", "stop_lat", "latitude", "stops.txt lacks the column stop_lat"),
        ("stops", "D,Depot", "E,Depot", "trip loop serves stop D, which has no valid position"),
        ("stops", "X,Island", "D,Island", "stops.txt has stop_id D twice"),
        ("stop_times", "7:12:00,7:12:00", "7.12,7.12", "'7.12', which is not HH:MM:SS"),
        ("stop_times", "7:12:00,7:12:00", "6:12:00,6:12:00", "the times of trip out decrease"),
        ("frequencies", ",600", ",0", "trip loop needs a headway_secs above 0"),
        ("calendar", "20270129", "29.1.2027", "not YYYYMMDD"),
        ("frequencies", "00\n", "00,\n", "the rows of frequencies.txt have more fields than its header"),
        ("trips", FEED["trips"], "", "trips.txt is missing or empty"),
    ],
)
def test_invalid_feed_is_refused(cli, name, old, new, cause):
    write_feed(**{name: FEED[name].replace(old, new)})
    assert cause in cli.get_input_error(*IMPORT)
    assert not Path("city").exists()


@pytest.mark.parametrize("is_zipped", [False, True])
def test_feed_may_be_in_a_subdirectory_unless_there_are_several(cli, is_zipped):
    def build_command():
        source = shutil.make_archive("feeds", "zip", "feeds") if is_zipped else "feeds"
        return "transit", "import-gtfs", source, "--out", "city", "--force"

    shutil.copytree(write_feed(), "feeds/bus")
    assert cli.run_json(*build_command())["stop_count"] == 4
    shutil.copytree("feeds/bus", "feeds/rail")
    assert "holds several feeds" in cli.get_input_error(*build_command())


def test_exported_feed_is_valid_and_imports_as_the_same_network(cli):
    shutil.make_archive("town", "zip", write_feed())
    cli.run_json("transit", "import-gtfs", "town.zip", "--out", "city")
    path = cli.run_json("transit", "export-gtfs", "--city", "city", "--routes-file", "city/routes.txt")["path"]
    assert [error.code for error in gtfs_guru.validate(path).errors()] == []
    cli.run_json("transit", "import-gtfs", path, "--out", "copy", "--hours", "6-22")
    city, copy = read_city("city"), read_city("copy")
    assert copy.street_minutes == pytest.approx(city.street_minutes, abs=0.02)
    original, imported = (read_route_set(Path(name, "routes.txt"), city.stop_ids) for name in ("city", "copy"))
    assert imported[1:3] == original[1:3]
    assert imported.names[0] == original.names[0] == "1 Lake line"


def test_export_keeps_line_numbers_and_gives_no_route_a_used_one(cli):
    write_city(make_one_way_ring(), "ring")
    Path("routes.txt").write_text("Ring\n3\n1-2-3-4  # 5th Avenue\n1-2-3-4  # 1 Outer\n1-2-3-4  # N7\n")
    path = cli.run_json("transit", "export-gtfs", "--city", "ring", "--routes-file", "routes.txt")["path"]
    routes = csv.DictReader(zipfile.ZipFile(path).read("routes.txt").decode().splitlines())
    names = [(route["route_short_name"], route["route_long_name"]) for route in routes]
    assert names == [("4", "5th Avenue"), ("1", "Outer"), ("N7", "")]


def test_house_number_of_a_terminal_is_not_a_line_number(cli):
    ring = make_one_way_ring()
    names = ["12 Main St", "B", "C", "Park"]
    write_city(City(ring.positions, ring.street_minutes, ring.demand, np.ones(4), stop_names=names), "ring")
    Path("routes.txt").write_text("1-2-3-4\n")
    path = cli.run_json("transit", "export-gtfs", "--city", "ring", "--routes-file", "routes.txt")["path"]
    [route] = csv.DictReader(zipfile.ZipFile(path).read("routes.txt").decode().splitlines())
    assert (route["route_short_name"], route["route_long_name"]) == ("1", "12 Main St - Park")


def test_city_without_degrees_or_frequencies_exports_a_valid_feed(cli):
    write_city(make_one_way_ring(), "ring")
    Path("routes.txt").write_text("1-2-3-4\n")
    command = ("transit", "export-gtfs", "--city", "ring", "--routes-file", "routes.txt", "--out", "ring.zip")
    assert not cli.run_json(*command, "--hours", "20-26")["georeferenced"]
    assert [error.code for error in gtfs_guru.validate("ring.zip").errors()] == []
    assert "pass --force" in cli.get_input_error(*command)
    assert "not a valid GTFS feed" in cli.get_input_error("transit", "import-gtfs", "routes.txt", "--out", "city")


def test_cairns_imports_as_a_feasible_network_and_exports_a_valid_feed(reference, cli):
    result = cli.run_json("transit", "import-gtfs", reference / "transit/gtfs/cairns_gtfs.zip", "--out", "city")
    files = ("--city", result["city"], "--routes-file", result["routes_file"])
    assert cli.run_json("transit", "score", *files)["feasible"]
    assert gtfs_guru.validate(cli.run_json("transit", "export-gtfs", *files)["path"]).is_valid
