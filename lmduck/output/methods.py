"""The question and the methods, in plain words, from the protocol."""

from lmduck.output.places import Place
from lmduck.output.shareable import Shareable
from lmduck.output.wording import listed, quoted, times
from lmduck.protocol import Daily, Grid, Protocol

_MOST_STATES_NAMED = 4


def _states(view: Shareable, target: str) -> tuple[str, list[str], list[str]]:
    """The starting state, those of the target, and the others. A state's own name may hold a plus."""
    origin, _, ends = target.partition(" -> ")
    to_states = view.protocol.target.to_state or ([ends] if ends in view.states else ends.split("+"))
    return origin, to_states, [state for state in view.states if state not in (origin, *to_states)]


def status_words(view: Shareable, target: str, status: str) -> str:
    """A line of the flow, in the user's own names for states."""
    words = {"censored before": "Follow-up had ended"}
    if view.protocol.followup:
        words |= {"target already met": "Already had the event", "in another state": "Already had a competing event"}
    else:
        _, ends, others = _states(view, target)
        for name, states in (("target already met", ends), ("in another state", others)):
            words |= {name: f"Already in {quoted(states, 'or', _MOST_STATES_NAMED)}"} if states else {}
    return words.get(status, status.capitalize())


def outcome_labels(view: Shareable, target: str) -> dict[str, str]:
    labels = {
        "n_target": "Had the event",
        "n_competing": "Had a competing event",
        "n_event_free": "Event-free at the horizon",
        "n_censored": "Not followed to the horizon (censored)",
    }
    if not view.protocol.followup and (kind := view.protocol.target.kind) != "occupy":
        _, ends, others = _states(view, target)
        labels["n_target"] = f"Went to {quoted(ends, 'or', _MOST_STATES_NAMED)}"
        if kind == "direct" and others and not view.protocol.target.competing:
            labels["n_competing"] = f"Went first to {quoted(others, 'or', _MOST_STATES_NAMED)}"
    return labels


def _outcome_words(view: Shareable, target: str) -> tuple[str, str]:
    """Who is at risk, and what is predicted of them."""
    protocol = view.protocol
    stated = protocol.report and protocol.report.outcome
    if protocol.followup:
        return "still followed and free of any event", stated or f"have {target}"
    origin, ends, _ = _states(view, target)
    end = quoted(ends, "or")
    verb = {"direct": f"move directly to {end}", "reach": f"reach {end} by any path", "occupy": f"be in {end}"}
    who = "still followed and with no exit yet" if origin == "start" else f"in the state “{origin}”"
    return who, stated or verb[protocol.target.kind]


def _when(protocol: Protocol, cells: list[Place]) -> str:
    zero = "entering that state" if protocol.target.clock == "state" else "the start of follow-up"
    stated = protocol.landmarks
    if not protocol.is_pooled:
        return f"at {times(protocol, sorted({cell.landmark or 0 for cell in cells}))} after {zero} (the landmarks)"
    if isinstance(stated, Grid):
        return f"at landmarks every {times(protocol, [stated.every])}, all pooled"
    if isinstance(stated, Daily):
        return f"at {stated.at:%H:%M} on each day, all days pooled"
    if isinstance(stated, list):
        return f"at {times(protocol, stated)} after {zero}, all pooled"
    return f"each time that a {'score arrives' if stated else 'prediction is made'}, all such times pooled"


def question(view: Shareable, cells: list[Place]) -> str:
    """cells: those of one target."""
    protocol, models = view.protocol, view.models
    who, what = _outcome_words(view, cells[0].target)
    window = "after a further" if protocol.target.kind == "occupy" and not protocol.followup else "within the next"
    names = "do the models" if len(models) > 1 else "does the model"
    names += f" {quoted(models)}" * (models != ["model"])
    horizons = times(protocol, sorted({cell.horizon for cell in cells}), "or")
    among = f"Among subjects who are {who} {_when(protocol, cells)}"
    return f"{among}, how well {names} predict who will {what} {window} {horizons}?"


def _what_the_weights_follow(protocol: Protocol) -> list[str]:
    censoring, sentences = protocol.censoring, []
    if protocol.target.kind != "direct" and not protocol.followup and censoring.model != "supplied":
        sentences.append(
            "The hazard of censoring was estimated within the state held at each instant."
            if censoring.updated
            else "The hazard of censoring was taken to be the same in every state."
        )
    if censoring.strata or censoring.covariates:
        sentences.append(
            "Any variable of that model that the history or the measurements record over time took its latest "
            "available value."
            if censoring.updated
            else "The variables of that model kept their values at the landmark."
        )
    return sentences


def _how_metrics_were_fitted(protocol: Protocol) -> list[str]:
    knots, metrics = protocol.calibration.knots, set(protocol.metric_names)
    if isinstance(knots, list):
        placed = f"knots at risks of {listed([f'{knot:g}' for knot in knots])}"
    else:
        placed = f"{knots or 'three or four'} knots at its quantiles"
    sentences = [
        "Calibration curves are weighted logistic regressions on a restricted cubic spline of the log odds of the "
        f"risk, with {placed}. A curve that the data do not determine is not drawn."
    ]
    if "c_index" in metrics:
        sentences.append(
            "The C index, truncated at the horizon, compares each event with the known non-events and the later "
            "events, and weights a pair by the product of its weights."
        )
    if metrics & {"pseudo_intercept", "pseudo_slope"}:
        sentences.append(
            "Pseudo-values of the observed risk came from the infinitesimal jackknife, and were regressed on the risk "
            "by least squares with a complementary log-log link"
            + (", with sandwich standard errors." if protocol.uncertainty.method == "influence" else ".")
        )
    return sentences


def paragraph(protocol: Protocol, absorbing: list[str], version: str) -> str:
    target, censoring, uncertainty = protocol.target, protocol.censoring, protocol.uncertainty
    sentences = [
        "Eligibility was assessed anew at each landmark; a subject who left at the landmark itself was not eligible."
    ]
    if target.eligible:
        sentences.append("Subjects also had to meet the protocol's rule, which is not printed since it may hold ids.")
    if target.sojourn:
        sentences.append(f"Time already spent in the state had to be between {times(protocol, target.sojourn)}.")
    if protocol.measurements and protocol.measurements.required:
        sentences.append(f"A value of {listed(protocol.measurements.required)} had to be available by the landmark.")
    if protocol.scores:
        sentences.append(
            "Each subject's newest score that was available by the landmark was used, if at most "
            f"{times(protocol, [protocol.scores.max_age])} old."
        )
    sentences.append(
        "Only subjects with a prediction from every model were evaluated; none was imputed. Competing events "
        "counted as non-events."
    )
    if not protocol.followup:
        sentences.append(f"The absorbing states were {listed(absorbing) or 'none'}.")
    estimator = {
        "km": "the reverse Kaplan-Meier method"
        + (f" within strata of {listed(censoring.strata)}" if censoring.strata else ""),
        "cox": f"a Cox model on {listed(censoring.covariates)}, with Breslow's baseline",
        "supplied": "the data's provider",
    }[censoring.model]
    sentences.append(
        "Known outcomes were weighted by the inverse probability of remaining uncensored, estimated for each "
        f"{'landmark, ' * (not protocol.is_pooled)}horizon and subgroup by {estimator}."
    )
    sentences += _what_the_weights_follow(protocol)
    if protocol.sampling_weight:
        sentences.append(
            f"Each subject counted {protocol.sampling_weight} times (a sampling weight) in the censoring model and in "
            "every estimate, but once in the counts."
        )
    if censoring.truncate:
        sentences.append(f"Censoring weights were truncated at {censoring.truncate:g}.")
    if protocol.is_pooled:
        sentences.append(
            "Each subject gave a row at each of their landmarks, and the metrics are over all rows together."
            + " The censoring model was also stratified by bands of landmarks." * (censoring.model != "supplied")
        )
    if protocol.alerts:
        snooze = protocol.alerts.snooze
        unless = f", unless the subject's last alert was less than {times(protocol, [snooze])} earlier" * bool(snooze)
        sentences.append(
            f"An alert fired at a score at or above the threshold{unless}. An event was caught if an alert came within "
            "the horizon before it. The AUC by stay ranks each stay's highest score, so long stays get more chances."
        )
    if protocol.monitor:
        first, after = protocol.monitor.baseline
        sentences.append(
            f"Each {protocol.monitor.every} was compared with the baseline, from {first} to before {after}."
        )
    if protocol.centres:
        sentences.append("Centres were pooled by random effects, with REML and the Hartung-Knapp standard error.")
    sentences += _how_metrics_were_fitted(protocol)
    if uncertainty.method != "none":
        source = (
            "the influence function"
            if uncertainty.method == "influence"
            else f"the percentiles of {uncertainty.replicates:,} bootstrap replicates"
        )
        unit = f"each {uncertainty.cluster}" if uncertainty.cluster else "each subject"
        within = f", within strata of {listed(uncertainty.strata)}" if uncertainty.strata else ""
        weights = (
            "take the weights as known" if censoring.model == "supplied" else "allow for having estimated the weights"
        )
        sentences.append(
            f"{uncertainty.level * 100:g}% intervals come from {source}, with {unit} as an independent "
            f"unit{within}, and {weights}."
        )
    return " ".join([*sentences, f"The analysis used lmduck {version}."])


def limitations(protocol: Protocol) -> list[str]:
    censoring = protocol.censoring
    by_state = censoring.updated and censoring.model != "supplied" and protocol.target.kind != "direct"
    covariates = [
        *censoring.strata,
        *censoring.covariates,
        *["the current state"] * (by_state and not protocol.followup),
    ]
    sentences = [
        "The results hold for these subjects, landmarks and horizons. They do not show that using the model "
        "improves care.",
        "Censoring is assumed to be unrelated to prognosis"
        + (f", given {listed(covariates)}." if covariates else ".")
        + " No data can prove this.",
        "Subjects without a usable prediction are left out, and may differ from the rest.",
        "The subjects at risk differ between landmarks, so a change over time need not be a change in the model.",
    ]
    if protocol.uncertainty.method == "none":
        return [*sentences, "No interval was computed, so nothing here says how precise a figure is."]
    return [
        *sentences,
        "The intervals cover the model's development as well as this validation."
        if protocol.uncertainty.refit
        else "The intervals cover this validation only. They take the model as fixed, and as developed on other "
        "subjects.",
        "The intervals in the tables are not adjusted for the number of comparisons.",
    ]
