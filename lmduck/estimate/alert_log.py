"""The alerts in a pool. They are found on all its rows, and only then split into subgroups or resampled."""

from bisect import bisect_left
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa

from lmduck.engines.calculator import calculate_rows
from lmduck.estimate.columns import Columns
from lmduck.numeric.alerts import in_time_order, unsilenced
from lmduck.numeric.arrays import TARGET, Flags, Floats, Ints, ratio
from lmduck.numeric.parts import Parts
from lmduck.numeric.quantiles import Distribution
from lmduck.plan import Cell, Plan


@cache
def units_in_100_days(time_unit: str | None) -> float:
    return float(calculate_rows("lm_hundred_days", pa.table({"unit": [time_unit]}))[0]["length"])


def _ordered(episode: Ints, landmark: Floats, covers: Floats) -> tuple[Ints, Ints, Floats]:
    """The rows in order of episode, and so of subject and time; each episode's last; and what each row covers."""
    order, ends, gaps = in_time_order(episode, landmark)
    # Where SQL was spared finding each row's next landmark, that is the episode's next row.
    return order, order.take(ends), np.minimum(gaps, covers, out=gaps)


def _flags(rows: Ints, n: int) -> Flags:
    flags = np.zeros(n, bool)
    flags[rows] = True
    return flags


class AlertLog:
    """An *episode* is the stretch that leads to one outcome: see lm_spans_at_risk. A part holds whole subjects."""

    def __init__(self, plan: Plan, cell: Cell, columns: Columns) -> None:
        assert plan.alerts
        self._plan, self._cell, self._columns, self._snooze = plan, cell, columns, plan.alerts.snooze
        ordered = columns["episode"].map(_ordered, columns["landmark"], columns["covers"]).kept()
        self._order, self._last_rows, self._covers = ordered[0], ordered[1], ordered[2]
        self._n_episodes = int(columns["episode"].take(self._last_rows).max()) + 1
        self._events = self._last_rows[columns["outcome"].take(self._last_rows) == TARGET].kept()

    def fired(self, model: int, cutoff: float) -> Parts[Ints]:
        """The rows at which an alert fires."""

        def among(order: Ints, risk: Floats, member: Ints, landmark: Floats) -> Ints:
            flagged = order.compress((risk >= cutoff).take(order, mode="clip"))
            subject, time = member.take(flagged), landmark.take(flagged)
            return flagged.take(unsilenced(subject, time, self._snooze, self._cell.tolerance))

        columns = self._columns
        return self._order.map(among, columns[f"risk_{model}"], columns["member"], columns["landmark"]).kept()

    def _greatest(self, episode: Parts[Ints], values: Parts[Floats], least: float) -> Floats:
        """In each episode. No two parts share one."""
        greatest = np.full(self._n_episodes, least)
        list(episode.map(lambda own, value: np.maximum.at(greatest, own, value), values).each())
        return greatest

    def _lead_times(self, fired: Parts[Ints]) -> Floats:
        """For each episode, from the first alert among the rows that precede its event; 0 if there is none."""
        true = fired[self._columns["outcome"].take(fired) == TARGET]
        return self._greatest(self._columns["episode"].take(true), self._columns["elapsed"].take(true), 0.0)

    def _caught(self, fired: Parts[Ints]) -> Flags:
        return self._lead_times(fired).take(self._event_episodes) > 0

    def _of_events(self, name: str) -> np.ndarray:
        return np.asarray(self._columns[name].take(self._events).joined())

    @cached_property
    def _event_episodes(self) -> Ints:
        return self._of_events("episode")

    @cached_property
    def _event_counts(self) -> Floats:
        return self._of_events("sampling") if "sampling" in self._columns.arrays else np.ones(self._events.size())

    def burden_and_catch(self, model: int, threshold: float) -> tuple[float, float]:
        """Alerts per 100 days, and the share of events caught."""
        fired, sampling = self.fired(model, self._plan.cutoff(threshold)), self._columns.get("sampling")
        if sampling is None:
            n_alerts, time = fired.size(), self._covers.sum()
        else:
            n_alerts, time = sampling.take(fired).sum(), self._covers.dot(sampling)
        burden = ratio(n_alerts * units_in_100_days(self._plan.time_unit), time)
        return float(burden), float(ratio(self._event_counts @ self._caught(fired), self._event_counts.sum()))

    def lowest_within(self, model: int, budget: float) -> float | None:
        """By bisection among the risks that occur. Alerts never grow more frequent as the threshold rises."""
        spread, burden = Distribution(self._columns[f"risk_{model}"]), cache(partial(self.burden_and_catch, model))

        def risk_at(rank: int) -> float:
            return float(spread.at(np.array([rank]))[0])

        rank = bisect_left(range(int(spread.size)), True, key=lambda own: burden(risk_at(own))[0] <= budget)
        return risk_at(rank) if rank < spread.size else None

    def highest_catching(self, model: int, share: float) -> float | None:
        """Bisection would not do: a lower threshold can catch fewer, if an early alert silences a true one.

        A missed event can be caught only once the threshold is down to both its subject's next lower risk and the
        highest risk within a horizon before it. Each step lowers it just so far that enough missed events could be.
        """
        has_event = _flags(self._of_events("member"), self._n_episodes)
        if not has_event.any():
            return None
        own = self._columns.take(self._columns["member"].look_up(has_event).map(np.flatnonzero).kept())
        log, risk = AlertLog(self._plan, self._cell, own), own[f"risk_{model}"]
        counts, subject, is_true = log._event_counts, log._of_events("member"), own["outcome"] == TARGET
        reach = log._greatest(own["episode"][is_true], risk[is_true], -np.inf).take(log._event_episodes)
        threshold = np.inf
        while threshold > -np.inf:
            is_missed = ~log._caught(log.fired(model, threshold))
            if (lacking := (share - 1e-12) * counts.sum() - counts @ ~is_missed) <= 0:
                return threshold
            following = log._greatest(own["member"], (risk < threshold).map(np.where, risk, -np.inf), -np.inf)
            order = np.argsort(-(falls := np.minimum(following.take(subject), reach)[is_missed]))
            enough = np.searchsorted(counts[is_missed].take(order).cumsum(), lacking)
            threshold = float(falls[order.take(enough, mode="clip")])
        return None

    def mark(self) -> None:
        """Add the alerts to the columns. An event or a stay counts at its last row, and so in its subgroup."""
        plan, columns, lengths = self._plan, self._columns, self._order.map(len)
        columns.arrays["covers"], columns.arrays["is_last"] = self._covers, self._last_rows.map(_flags, lengths).kept()
        for model in self._cell.models:
            columns.episodes[f"highest_{model}"] = self._greatest(columns["episode"], columns[f"risk_{model}"], -np.inf)
            for threshold in plan.model_thresholds[model]:
                fired = self.fired(model, plan.cutoff(threshold))
                columns.arrays[f"alert_{model}_{threshold}"] = fired.map(_flags, lengths).kept()
                columns.episodes[f"lead_{model}_{threshold}"] = self._lead_times(fired)
