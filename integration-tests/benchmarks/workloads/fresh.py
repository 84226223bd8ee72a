"""A delivery fleet's telemetry: UUID keys, nested columns, and times that arrive out of order.

These queries were written without regard to how any system runs them.
"""

from benchmarks.datasets import END, PARTITIONS, EventTime, Table
from benchmarks.workloads.generators import (
    generate,
    one_of,
    random_below,
    random_key,
    scaled,
    uuid_of,
)
from benchmarks.workloads.model import MINI_BATCH, Workload, read_by

PINGS = 3_000_000
VEHICLES = 60_000
# Each block of this many milliseconds is shuffled, so no two pings tie and none is late.
DISORDER_MS = 4096
TRIP_MS = 600_000

_TRIPS = """
    SELECT trip_id, vehicle_id, COUNT(*) AS pings, MIN(CAST(sent_at AS TIMESTAMP(3))) AS started,
      MAX(CAST(sent_at AS TIMESTAMP(3))) AS ended, SUM(p.engine.fuel_ml) AS fuel_ml,
      COUNT(*) FILTER (WHERE p.engine.speed_kmh > 110) AS speeding
    FROM pings p GROUP BY trip_id, vehicle_id"""
_LAST_SEEN = """
    SELECT v.vehicle_id, v.depot, p.seen_at, p.gps FROM vehicles v LEFT JOIN (
      SELECT vehicle_id, CAST(sent_at AS TIMESTAMP(3)) AS seen_at, gps FROM (
        SELECT *, ROW_NUMBER() OVER (PARTITION BY vehicle_id ORDER BY sent_at DESC) AS age
        FROM pings
      ) WHERE age = 1
    ) p ON p.vehicle_id = v.vehicle_id"""
_BUSY_AREAS = """
    SELECT window_end, place, area, vehicles FROM (
      SELECT *, ROW_NUMBER() OVER (
        PARTITION BY window_start, window_end ORDER BY vehicles DESC, area) AS place
      FROM (
        SELECT window_start, window_end, p.gps.area AS area, COUNT(DISTINCT vehicle_id) AS vehicles
        FROM TABLE(TUMBLE(TABLE pings, DESCRIPTOR(sent_at), INTERVAL '60' SECOND)) p
        GROUP BY window_start, window_end, p.gps.area
      )
    ) WHERE place <= 10"""
_FAULTS = """
    SELECT v.make, v.depot, f.code, COUNT(*) AS reports, COUNT(DISTINCT p.vehicle_id) AS vehicles
    FROM pings p CROSS JOIN UNNEST(p.faults) AS f (code)
    JOIN vehicles v ON v.vehicle_id = p.vehicle_id
    GROUP BY v.make, v.depot, f.code"""
_FUEL_ALERTS = """
    SELECT ping_id, vehicle_id, sent_at, recent_ml FROM (
      SELECT ping_id, vehicle_id, sent_at, SUM(p.engine.fuel_ml) OVER (
        PARTITION BY vehicle_id ORDER BY sent_at ROWS BETWEEN 9 PRECEDING AND CURRENT ROW
      ) AS recent_ml FROM pings p
    ) WHERE recent_ml > 3200"""


def workloads(scale: float) -> dict[str, Workload]:
    vehicles = scaled(VEHICLES, scale)
    tables = [_pings(scaled(PINGS, scale), vehicles), _vehicles(vehicles)]

    def over(query: str, key: str, flink_options: dict[str, str]) -> Workload:
        used = read_by(query, tables)
        return Workload(used, query, key, flink_options=flink_options, is_aggregate=query == _TRIPS)

    return {
        "trips": over(_TRIPS, "1, 2", MINI_BATCH),
        "last-seen": over(_LAST_SEEN, "1", MINI_BATCH),
        "busy-areas": over(_BUSY_AREAS, "1, 2", {}),
        "faults": over(_FAULTS, "1, 2, 3", MINI_BATCH),
        "fuel-alerts": over(_FUEL_ALERTS, "1", {}),
    }


def _pings(count: int, vehicles: int) -> Table:
    vehicle = random_below("vehicle", vehicles)
    millis = f"seq // {DISORDER_MS} * {DISORDER_MS} + seq * 1237 % {DISORDER_MS}"
    moment = f"TIMESTAMP '2025-06-02 06:00:00' + to_milliseconds({millis})"
    # The product of two draws crowds the low numbers, as a city's centre is crowded.
    area = f"'area-' || ({random_below('east', 2000)} * {random_below('north', 2000)} // 2000)"
    codes = ", ".join(f"'P0' || (100 + {random_below(f'code{n}', 40)})" for n in range(3))
    return Table(
        "pings",
        "ping_id STRING, vehicle_id STRING, trip_id STRING, sent_at TIMESTAMP(3),"
        " gps ROW<area STRING, lat_e6 INT, lon_e6 INT>, engine ROW<speed_kmh INT, fuel_ml BIGINT>,"
        " faults ARRAY<STRING>, firmware STRING",
        generate(
            count + PARTITIONS,
            ping_id=uuid_of("ping", "seq"),
            vehicle_id=uuid_of("vehicle", vehicle),
            trip_id=uuid_of("trip", f"(seq + {vehicle} * 7919) // {TRIP_MS} || '/' || {vehicle}"),
            sent_at=f"CASE WHEN seq < {count} THEN {moment} ELSE {END} END",
            gps=f"{{'area': {area}, 'lat_e6': 52000000 + {random_below('lat', 10**6)},"
            f" 'lon_e6': 13000000 + {random_below('lon', 10**6)}}}",
            engine=f"{{'speed_kmh': {random_below('speed', 130)},"
            f" 'fuel_ml': {random_below('fuel', 500)}}}",
            faults=f"[{codes}][:greatest(0, {random_below('faults', 16)} - 12)]",
            firmware=one_of("firmware", "4.1.7", "4.2.0", "4.2.3", "5.0.1"),
        ),
        event_time=EventTime("sent_at", delay_seconds=5),
    )


def _vehicles(count: int) -> Table:
    return Table(
        "vehicles",
        "vehicle_id STRING, make STRING, depot STRING",
        generate(
            3 * count,
            vehicle_id=uuid_of("vehicle", random_key("vehicle", count)),
            make=one_of("make", "cargo bike", "small van", "large van", "truck"),
            depot=f"'depot-' || {random_below('depot', 150)}",
        ),
        primary_key="vehicle_id",
    )
