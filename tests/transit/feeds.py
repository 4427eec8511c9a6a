"""A small GTFS feed with a station, nearby stops, a night trip, a loop with frequencies and a separate ferry."""

from pathlib import Path

FEED = {
    "stops": """\ufeffstop_id,stop_name,stop_lat,stop_lon,location_type,parent_station
HUB,Central,50.0,8.0,1,
P1,Platform 1,50.003,8.0,0,HUB
P2,Platform 2,49.997,8.0,0,HUB
NA,"Mill, north side",50.0,8.01,0,
b-2,Mill south side,49.9997,8.01,0,
007,Lake,50.0,8.04,0,
D,Depot,50.02,8.02,0,
X,Island,51.0,8.0,0,
Y,Reef,51.0,8.1,0,
""",
    "routes": "route_id,route_short_name,route_long_name,route_type\nr1,1,Lake line,3\nr2,2,,3\nr3,F,Ferry,4\n",
    "calendar": "service_id,monday,tuesday,wednesday,thursday,friday,saturday,sunday,start_date,end_date\n"
    "week,1,1,1,1,1,0,0,20270104,20270129\n",
    "calendar_dates": "service_id,date,exception_type\nweek,20270104,2\nextra,20270110,1\n",
    "trips": "route_id,service_id,trip_id,shape_id\nr1,week,out,s\nr1,week,back,\nr1,week,night,\nr2,week,loop,\n"
    "r3,week,ferry,\nr1,extra,sunday,\n",
    "stop_times": """trip_id, arrival_time, departure_time, stop_id, stop_sequence,pickup_type,drop_off_type
out,7:12:00,7:12:00,007,30,,
out,7:00:00,7:00:00,P1,1,,
out,,,NA,4,,
back,08:00:00,08:00:00,007,1,,
back,08:08:00,08:09:00,b-2,2,,
back,08:13:00,08:20:00,P2,3,,
night,24:30:00,24:30:00,P1,1,,
night,24:35:00,24:35:00,NA,2,,
night,24:45:00,24:45:00,D,3,1,1
loop,00:00:00,00:00:00,P1,1,,
loop,00:06:00,00:06:00,D,2,,
loop,00:10:00,00:10:00,007,3,,
loop,00:25:00,00:25:00,P2,4,,
ferry,07:00:00,07:00:00,X,1,,
ferry,07:30:00,07:30:00,Y,2,,
sunday,07:00:00,07:00:00,P1,1,,
sunday,07:20:00,07:20:00,007,2,,
""",
    "frequencies": "trip_id,start_time,end_time,headway_secs\n"
    "loop,06:00:00,08:00:00,600\nloop,08:00:00,20:00:00,1800\n",
    "shapes": "shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence\n"
    "s,50.003,8.0,1\ns,50.0,8.01,2\ns,49.99,8.02,3\ns,50.0,8.04,10\n",
}


def write_feed(**tables):
    Path("town_gtfs").mkdir()
    for name, text in (FEED | tables).items():
        Path("town_gtfs", f"{name}.txt").write_text(text, encoding="utf-8")
    return Path("town_gtfs")
