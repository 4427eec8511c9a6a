from pathlib import Path

import numpy as np
import pytest

from simyard.errors import InputError
from simyard.transit.city import City, number_stops
from simyard.transit.cityfiles import read_city, write_city
from simyard.transit.routefiles import RouteSet, format_route_sets, read_route_sets
from tests.transit.support import make_line_city, make_random_city, make_random_routes

FILES = {
    "TownCoords.txt": "3\n0 0\n1.5 0\n1.5 2\n",
    "TownTravelTimes.txt": "0 2.5 Inf\n2.5 0 4\nInf 4 0\n",
    "TownDemand.txt": "0 10 0\n0 0 1200\n5 0 0\n",
    "town_nodes.txt": "id,lat,lon,terminal\n1,0,0,1\n2,0,1.5,0\n3,2,1.5,1\n",
    "town_links.txt": "from,to,travel_time\n1,2,2.5\n2,1,2.5\n2,3,4\n3,2,4\n",
    "town_demand.txt": "from,to,demand\n1,2,10\n2,3,1200\n3,1,5\n",
}
ROUTES, STOP_IDS = [[0, 1, 2], [2, 1]], number_stops(3)


def write_files(files):
    for name, text in files.items():
        Path(name).write_bytes(text.encode())


def assert_matches_fixture(city):
    assert city.positions.tolist() == [[0, 0], [1.5, 0], [1.5, 2]]
    assert city.street_minutes.tolist() == [[0, 2.5, np.inf], [2.5, 0, 4], [np.inf, 4, 0]]
    assert city.demand.tolist() == [[0, 10, 0], [0, 0, 1200], [5, 0, 0]]
    assert city.terminal.tolist() == [True, city.name == "Town", True]


def reformat_cells(text, separator, quote=""):
    rows = (line.replace(",", " ").split() for line in text.splitlines())
    return "".join(separator.join(f"{quote}{cell}{quote}" for cell in row) + "\n" for row in rows)


@pytest.mark.parametrize("prefix", ["Town", "town"])
@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Exported for the council\n\n" + text.replace("\n", " \n\n") + "# checked\n",
        lambda text: reformat_cells(text, "\t").upper(),
        lambda text: reformat_cells(text, ", ").rstrip(),
        lambda text: reformat_cells(text, ",", '"'),
        lambda text: reformat_cells(text, ";").replace(".", ",").replace("\n", ";;\n") + ";;;\n",
    ],
)
def test_formatting_variants_give_the_same_city(prefix, transform):
    write_files({name: transform(text) for name, text in FILES.items()})
    assert_matches_fixture(read_city(prefix))


def test_unambiguous_grouping_resolves_thousands_points():
    write_files(FILES | {"town_demand.txt": "from;to;demand\n1;2;10,0\n2;3;1.200,0\n3;1;5,000\n"})
    assert_matches_fixture(read_city("town"))


def test_column_order_row_order_and_single_direction_links_are_accepted():
    nodes = 'Name,Is terminal,Lon,Lat,ID\nHill #2,TRUE,1.5,2,3\nPort,1,0,0,1\n"Mill, Old",FALSE,1.5,0,2\n'
    write_files(FILES | {"town_nodes.txt": nodes, "town_links.txt": "To,From,Travel time (min)\n3,2,4\n1,2,2.5\n"})
    Path("town_demand.txt").rename("town_demand.csv")
    assert_matches_fixture(read_city("town"))


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("TownCoords.txt", "3\n", "4\n", "line 1: announces 4 stops, but 3"),
        ("TownDemand.txt", "5 0 0\n", "", "2 rows, but TownCoords.txt has 3 stops"),
        ("TownDemand.txt", "0 0 1200", "0 1200", "line 2: 2 values"),
        ("TownDemand.txt", "1200", "1,200", "line 2: 1,200 could hold a decimal comma"),
        ("TownDemand.txt", " 1200", "\t1.200", "line 2: 1.200 could hold a decimal point"),
        ("TownDemand.txt", "0 10", "n/a 10", "line 1: value 1 'n/a' is not a number"),
        ("TownDemand.txt", "10", "-10", "line 1: value 2 is -10"),
        ("TownDemand.txt", "10", "NaN", "line 1: value 2 is NaN"),
        ("TownDemand.txt", "10", "ten", "line 1: value 2 'ten' is not a number"),
        ("TownTravelTimes.txt", "Inf", "0", "write Inf"),
        ("TownTravelTimes.txt", "4", "Inf", "disconnected: no street leads from stop 1 to stop 3"),
        ("TownTravelTimes.txt", "Inf 4 0", "Inf Inf 0", "leads from stop 3 to stops 1, 2; check the one-way links"),
        ("town_nodes.txt", "3,2,1.5", "2,2,1.5", "line 4: id 2 is given twice"),
        ("town_nodes.txt", "1,0,0,1", "0,0,0,1", "line 2: there is no stop with the id '1'"),
        ("town_nodes.txt", "1.5,0", "1.5,2", "line 3: terminal is 2"),
        ("town_nodes.txt", "lat", "north", "line 1: the header lacks lat"),
        ("town_nodes.txt", "terminal", "Non-terminal", "line 1: is 'Non-terminal' the column terminal"),
        ("town_nodes.txt", "2,0,1.5", "2.5,0,1.5", "line 3: there is no stop with the id '2'"),
        ("town_links.txt", "travel_time", "Travel time [s]", "in s; convert it to minutes"),
        ("town_links.txt", "2,3,4", "\n\nnan,3,4", "line 6: stop nan"),
        ("town_demand.txt", FILES["town_demand.txt"], "from,to,demand\n\n", "a header but no rows"),
        ("town_links.txt", "3,2,4\n", "", "no street leads from stop 3 to stops 1, 2"),
        ("town_links.txt", "1,2,2.5", "1,2,2,5", "line 2: 4 values, but the header names 3"),
        ("town_links.txt", "2,3,4", "2,3,-4", "line 4: travel_time is -4"),
        ("town_links.txt", "2,3,4", "2,7,4", "line 4: stop 7"),
        ("town_demand.txt", "3,1,5", "1,2,10", "line 4: the demand from 1 to 2 is given twice"),
        ("town_demand.txt", FILES["town_demand.txt"], "from;to;demand\n2;3;1.200", "line 2: 1.200 could hold"),
        ("town_demand.txt", "3,1,5", "#N/A,1,5", "line 4: from '#N/A' is not a number"),
        ("town_demand.txt", "3,1,5", "3,1,nan", "line 4: demand is nan"),
    ],
)
def test_invalid_file_is_refused_with_line_and_cause(name, old, new, cause):
    write_files(FILES | {name: FILES[name].replace(old, new)})
    with pytest.raises(InputError, match=cause):
        read_city(name[:4])


def test_missing_file_is_named():
    write_files({name: text for name, text in FILES.items() if name.startswith("Town") and "Demand" not in name})
    with pytest.raises(InputError, match=r"TownDemand\.txt: no such file"):
        read_city("Town")
    with pytest.raises(InputError, match="cities in that directory: Town"):
        read_city("Village")


def test_city_is_found_by_directory_prefix_or_file():
    Path("près [1]").mkdir()
    write_files({f"près [1]/{name}": text for name, text in FILES.items() if name.startswith("town")})
    for name in ("", "town", "town_", "town_links.txt", "town_demand"):
        assert_matches_fixture(city := read_city(f"près [1]/{name}"))
        assert city.name == "town"
    write_files(FILES)
    assert_matches_fixture(read_city("TownDemand.txt"))
    with pytest.raises(InputError, match="holds the cities Town, town; name one"):
        read_city(Path.cwd())


def write_mumford(city, prefix):
    np.savetxt(f"{prefix}Coords.txt", city.positions, header=str(len(city)), comments="")
    np.savetxt(f"{prefix}TravelTimes.txt", city.street_minutes)
    np.savetxt(f"{prefix}Demand.txt", city.demand)


@pytest.mark.parametrize("seed", range(20))
def test_random_city_round_trips_in_any_dialect(seed):
    rng, is_csv = np.random.default_rng(seed), seed % 2
    city = make_random_city(seed, n=5 + seed, times="one-way", terminals=0.7 if is_csv else 1)
    (write_city if is_csv else write_mumford)(city, "copy")
    for path in sorted(Path().glob("copy*")):
        rows = [line.replace(",", " ").split() for line in path.read_text().splitlines()]
        if is_csv:
            rows = np.array(rows)[[0, *1 + rng.permutation(len(rows) - 1)]][:, rng.permutation(len(rows[0]))]
        separator, quote = rng.choice([",", ";", "\t", " ", "|"]), rng.choice(["", "", '"'])
        text = reformat_cells("\n".join(map(" ".join, rows)), separator, quote)
        text = text.replace(".", ",") if separator == ";" else text
        text = rng.choice(["", "\ufeff", "A title\n"]) + text.replace("\n", rng.choice(["\n", "\r\n", "\r", "\n\n"]))
        write_files({path: text})
    copy = read_city("copy")
    for field in ("positions", "street_minutes", "demand", "terminal"):
        assert np.array_equal(getattr(copy, field), getattr(city, field))


def test_corrupted_file_is_read_or_refused_without_crashing():
    rng, refused_count = np.random.default_rng(0), 0
    files = FILES | {"town_routes.txt": "Plan\n2\n1-2-3\n3-2\n"}
    write_files(files)
    for name in rng.choice(list(files), 200):
        index, corruption = rng.integers(len(files[name])), rng.choice(["", *'\n,;-.#"9e ', "inf", "1e400"])
        write_files({name: files[name][:index] + corruption + files[name][index + rng.choice([0, 1, 99]) :]})
        try:
            read_route_sets(Path("town_routes.txt"), read_city(name[:4]).stop_ids)
        except InputError as error:
            assert name[:4] in str(error)
            refused_count += 1
        write_files({name: files[name]})
    assert 100 < refused_count < 200


def test_random_route_sets_round_trip():
    rng, city = np.random.default_rng(0), make_random_city(0, n=30)
    for _ in range(50):
        titles = rng.choice(["Plan A", "2027-01-02", "Plan 3: 1-2", "Übersicht"], rng.integers(1, 4))
        sets = [RouteSet(title, make_random_routes(city, rng, rng.integers(1, 6), 9)) for title in titles]
        write_files(
            {
                "routes.txt": format_route_sets(sets, city.stop_ids).replace(
                    "\n", rng.choice(["\n", "\r\n", ";;\n", "\n\n"])
                )
            }
        )
        assert read_route_sets(Path("routes.txt"), city.stop_ids) == sets


def test_stop_limit_is_enforced_before_other_files_are_read():
    write_files(FILES | {"town_nodes.txt": "id,lat,lon\n" + "1,0,0\n" * 2001, "TownCoords.txt": "0 0\n" * 2001})
    for name in ("town", "Town"):
        with pytest.raises(InputError, match="more than 2,000 rows, but the limit is 2,000 stops"):
            read_city(name)


def test_mismatched_array_shapes_are_refused():
    city = make_line_city(3)
    with pytest.raises(InputError, match=r"demand has shape \(4, 4\), but 3 stops need \(3, 3\)"):
        City(city.positions, city.street_minutes, np.ones((4, 4)), city.terminal)


def test_reference_cities_match_in_both_formats(reference):
    for name, other in (("Mandl", "mandl1"), *((f"Mumford{i}", f"mumford{i}") for i in range(4))):
        first = read_city(reference / "transit/mumford_format" / name)
        second = read_city(reference / "transit/csv_format" / other)
        assert np.array_equal(first.street_minutes, second.street_minutes)
        assert np.array_equal(first.demand, second.demand)


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        (format_route_sets([RouteSet("Plan A", ROUTES), RouteSet("Plan\nB", ROUTES)], STOP_IDS), ["Plan A", "Plan B"]),
        ("\ufeffPlan\r\n2\r\n1-2-3\r\n3-2\r\n10.5\r\n4\r\n\r\n2027\r\n2\r\n1-2-3\r\n3-2", ["Plan", "2027"]),
        ("2027-01-02\n2\n1-2-3\n3-2\n\n2027-01-03\n2\n1-2-3\n3-2\n", ["2027-01-02", "2027-01-03"]),
        ('"Plan, A",,\n\n2,,\n\n 1 - 2 \N{EN DASH} 3,,\n\n3-2  # express\n', ["Plan, A"]),
        ("1-2-3\n3-2\n", ["set 1"]),
        ("1-2-3\n3-2\n\n1-2-3\n3-2\n", ["set 1", "set 2"]),
        ("2\n1-2-3\n3-2\n\n2\n1-2-3\n3-2\n", ["set 1", "set 2"]),
    ],
)
def test_route_set_formatting_variants_are_read(text, titles):
    write_files({"routes.txt": text})
    assert [entry[:2] for entry in read_route_sets(Path("routes.txt"), STOP_IDS)] == [
        (title, ROUTES) for title in titles
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Plan\n3\n1-2-3\n3-2\n", "line 2: announces 3 routes, but 2"),
        ("Plan\n1\n1-2-3\n3-2\n", "line 2: announces 1 routes, but 2"),
        ("Plan\n2\n0-1-2\n2-1\n", "line 3: there is no stop 0; this city's stops are counted from 1 to 3"),
        ("Plan\n2\n1-2-3\n3-x\n", "line 4: '3-x' is not a route"),
        ("Plan\n2\n1 2 3\n3 2\n", "line 3: '1 2 3' is not a route"),
        ("1-2-3\nx-2\n3-2\n", "line 2: 'x-2' is not a route"),
        ("Route 1: 1-2-3\n3-2\n", "line 1: 'Route 1: 1-2-3' is not a route"),
        ("1-2-3\nR2 3-2\n2-1\n", "line 2: 'R2 3-2' is not a route"),
        ("1-2-3\n#REF!\n3-2\n", "line 2: '#REF!' is not a route"),
        ("1 > 2 - 3\n3-2\n", "line 1: '1 > 2 - 3' is not a route"),
        ("\n", "holds no routes"),
    ],
)
def test_malformed_route_sets_are_refused(text, cause):
    write_files({"routes.txt": text})
    with pytest.raises(InputError, match=cause):
        read_route_sets(Path("routes.txt"), STOP_IDS)


def test_score_command_reports_metrics_and_violations(cli):
    write_files(FILES | {"routes.txt": "Good\n1\n1-2-3\n\nBad\n2\n1-2\n1-3\n"})
    command = ("transit", "score", "--city", "town", "--routes-file", "routes.txt", "--alpha", 0)
    result = cli.run_json(*command)
    assert (result["cost"], result["C_o"], result["shares"], result["feasible"]) == (2, 6.5, [100, 0, 0, 0], True)
    assert result["C_p"] == pytest.approx((10 * 2.5 + 1200 * 4 + 5 * 6.5) / 1215)
    assert [violation["kind"] for violation in result["sets"][1]["violations"]] == ["not_terminal", "no_link"]
    assert "Bad: route 2 goes from stop 1 to stop 3, which no street links" in cli(*command).stdout
    assert not cli.run_json(*command, "--max-stops", 2)["feasible"]
    assert cli.run_json(*command, "--preset", "mandl")["violations"][0]["message"] == "there are 1 routes, not 6"
    assert "above --max-stops" in cli.get_input_error(*command, "--min-stops", 3, "--max-stops", 2)


def test_literature_file_has_three_sets_with_repeated_stops(reference, cli):
    directory = reference / "transit/csv_format"
    file = directory / "literature_solutions_for_mandl1_20181025.txt"
    sets = cli.run_json("transit", "score", "--city", directory / "mandl1", "--routes-file", file)["sets"]
    assert len(sets) == 122
    titles_with_repeats = [
        entry["title"]
        for entry in sets
        if any(violation["kind"] == "repeated_stop" for violation in entry["violations"])
    ]
    assert [title[:11] for title in titles_with_repeats] == ["Chakroborty"] * 3


def test_comma_in_an_ignored_column_does_not_set_the_decimal_mark():
    links = "from;to;travel_time;lines\n1;2;2.500;4,12\n2;3;4{};4\n"
    write_files(FILES | {"town_links.txt": links.format(".0")})
    assert_matches_fixture(read_city("town"))
    write_files({"town_links.txt": links.format("")})
    with pytest.raises(InputError, match=r"line 2: 2\.500 could hold a decimal point or a thousands separator"):
        read_city("town")


@pytest.mark.parametrize("prefix", ["Town", "town"])
def test_self_demand_is_excluded_and_reported(cli, prefix):
    write_files(FILES | {"routes.txt": "1-2-3\n"})
    command = ("transit", "score", "--city", prefix, "--routes-file", "routes.txt")
    expected = cli.run_json(*command)
    write_files(
        {"TownDemand.txt": "300" + FILES["TownDemand.txt"][1:], "town_demand.txt": FILES["town_demand.txt"] + "1,1,300"}
    )
    assert cli.run_json(*command) == expected | {"ignored_self_demand": 300}
    assert "left out 300 trips from a stop to itself" in cli(*command).stderr


def test_long_whitespace_runs_in_a_route_file_are_parsed():
    write_files({"routes.txt": "1" + "\t" * 400_000 + "-2-3\n3-2\n"})
    assert read_route_sets(Path("routes.txt"), STOP_IDS) == [RouteSet("set 1", ROUTES)]
    write_files({"routes.txt": "1-2" + "\t" * 400_000 + "x\n"})
    with pytest.raises(InputError, match=r"line 1: .* is not a route"):
        read_route_sets(Path("routes.txt"), STOP_IDS)
