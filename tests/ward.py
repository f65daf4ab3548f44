"""An invented ward extract with the traps of real ones. Clocks in Berlin went forward on 28 March 2021."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from support import table

ORIGIN = datetime(2021, 3, 27, 11, tzinfo=UTC)

# id, hours to death, discharge, end of observation
SUBJECTS = [
    (1, 30, 30, None),  # Death and discharge share their timestamp.
    (2, None, 40, None),
    (3, None, 100, None),
    (4, None, 24, None),  # Leaves at the landmark.
    (5, None, None, 50),
    (6, None, 72, None),  # Moves to the ICU at the instant of discharge, at the horizon.
    (7, 60, None, 55),  # Dies after the end of observation.
    (8, None, 200, None),
    (9, None, 200, None),
    (10, None, 200, None),
    (11, None, 200, None),
]
EVENTS = [
    *((i, -1 if i == 2 else 0.5, "ward") for i in range(1, 11)),
    (2, -5, "icu"),  # Before the origin.
    (2, 41, "icu"),  # After the exit.
    *[(3, 10, "ward"), (3, 35, "icu"), (3, 35, "icu")],
    (6, 72, "icu"),
    (11, 30, "ward"),
]
# id, time, available, risk
SCORES = [
    *[(1, 10, 11, 0.7), (1, 23, 25, 0.99)],  # The newer one was not yet stored.
    *[(2, 20, 20, 0.2), (2, 20, 20, 0.2)],  # An identical repeat.
    *[(3, 24, 24, 0.6), (3, 5, 23, 0.1)],  # At the landmark itself; and an older one stored late.
    (4, 20, 20, 0.5),
    (5, 0, 1, 0.3),  # Exactly max_age old.
    *[(6, 20, 21, 0.4), (6, 26, 22, 0.9)],  # Stored ahead of its own time.
    (7, 20, 21, 0.5),
    *[(8, 20, 21, 0.1), (8, 22, 22, None)],
    (9, -1, 0, 0.5),  # Stale.
    (10, 25, 25, 0.5),
]
# status, risk, score age, outcome, time
EXPECTED = [
    ("evaluable", 0.7, 14, "target", 6),
    ("evaluable", 0.2, 4, "competing", 16),
    ("evaluable", 0.6, 0, "target", 11),
    ("in another state", 0.5, 4, None, None),
    ("evaluable", 0.3, 24, "censored", 26),
    ("evaluable", 0.4, 4, "target", 48),
    ("evaluable", 0.5, 4, "censored", 31),
    ("evaluable", 0.1, 4, "event_free", 48),
    ("stale prediction", None, None, "event_free", 48),
    ("no prediction", None, None, "event_free", 48),
    ("in another state", None, None, None, None),
]


def zoned(hours):
    return None if hours is None else ORIGIN + timedelta(hours=hours)


def naive(hours):
    return zoned(hours) and zoned(hours).replace(tzinfo=None)


def berlin_text(hours):
    return zoned(hours) and zoned(hours).astimezone(ZoneInfo("Europe/Berlin")).isoformat()


def protocol(stamp=naive, subjects=SUBJECTS, events=EVENTS, scores=SCORES):
    admissions = [(i, stamp(0), *map(stamp, times)) for i, *times in subjects]
    return {
        "time_unit": "hours",
        "landmarks": [24],
        "horizons": [48],
        "ties": ["death", "discharge"],
        "subjects": {
            "source": table("subject_id origin died left end", admissions),
            "exits": {"death": "died", "discharge": "left"},
        },
        "events": {"source": table("subject_id time state", [(i, stamp(t), state) for i, t, state in events])},
        "scores": {
            "source": table(
                "subject_id time available risk", [(i, stamp(t), stamp(stored), risk) for i, t, stored, risk in scores]
            ),
            "max_age": 24,
        },
        "target": {"from_state": "ward", "to_state": ["icu", "death"]},
    }
