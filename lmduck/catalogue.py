"""The metrics: their names, ranges and labels. Formulas are in sql/43_metrics.sql and lmduck/numeric/."""

from dataclasses import dataclass
from math import inf

COUNTS = ("n_eligible", "n_evaluable", "n_target", "n_competing", "n_event_free", "n_censored")


@dataclass(frozen=True)
class Metric:
    label: str
    family: str
    low: float = 0
    high: float = 1
    undefined_when: str = "there is no known outcome"
    needs_risks: bool = True  # Meaningless for a point score.
    depends_on_model: bool = True
    on_request: bool = False  # Slow, and with intervals by bootstrap only.
    needs_both_outcomes: bool = False  # With one outcome only, an interval would be far too narrow.


_ONE_OUTCOME = "there are no targets, or nothing but targets"
_ALL_ZERO = "every risk is 0"
_NO_CURVE = "there are too few events or distinct risks for a smooth curve"


def _ranking(label: str, family: str, undefined_when: str, low: float = 0, high: float = 1) -> Metric:
    return Metric(label, family, low, high, undefined_when, needs_risks=False)


METRICS = {
    "observed": Metric("Observed risk", "means", needs_risks=False, depends_on_model=False),
    "predicted": Metric("Predicted risk", "means"),
    "predicted_all": Metric("Predicted risk, unweighted", "means"),
    "observed_minus_predicted": Metric("Observed minus predicted", "means", -1, needs_both_outcomes=True),
    "oe_ratio": Metric("Observed / expected", "means", 0, inf, _ALL_ZERO, needs_both_outcomes=True),
    "oe_ratio_all": Metric("Observed / expected, unweighted", "means", 0, inf, _ALL_ZERO, needs_both_outcomes=True),
    "auc": _ranking("AUC", "rank", _ONE_OUTCOME),
    "auc_event_free": _ranking("AUC against the event-free", "rank", "there are no targets, or nobody is event-free"),
    "brier": Metric("Brier score", "means", needs_both_outcomes=True),
    "brier_null": Metric("Brier score without a model", "means", 0, 0.25, depends_on_model=False),
    "ipa": Metric("Scaled Brier score (IPA)", "means", -inf, 1, _ONE_OUTCOME),
    "calibration_intercept": Metric("Calibration intercept", "logistic", -inf, inf, _ONE_OUTCOME),
    "calibration_slope": Metric(
        "Calibration slope", "logistic", -inf, inf, "the risks of targets and non-targets do not overlap"
    ),
    "sensitivity": _ranking("Sensitivity", "threshold", "there are no targets"),
    "specificity": _ranking("Specificity", "threshold", "there are only targets"),
    "ppv": _ranking("Positive predictive value", "threshold", "nobody with a known outcome is flagged"),
    "npv": _ranking("Negative predictive value", "threshold", "everybody with a known outcome is flagged"),
    "flagged": _ranking("Share flagged", "threshold", "there is no known outcome"),
    "net_benefit": Metric("Net benefit", "threshold", -inf, 1, "the threshold is 1", needs_both_outcomes=True),
    "alerts_per_100": _ranking("Alerts per 100", "threshold", "there is no known outcome", high=100),
    "missed_per_100": _ranking("Missed events per 100", "threshold", "there is no known outcome", high=100),
    "number_needed_to_evaluate": _ranking("Number needed to evaluate", "threshold", "no target is flagged", 1, inf),
    "average_precision": Metric(
        "Average precision", "precision", 0, 1, "there are no targets", needs_risks=False, on_request=True
    ),
    "ici": Metric("Integrated calibration index", "smooth", 0, 1, _NO_CURVE, on_request=True),
    "e50": Metric("Median calibration error", "smooth", 0, 1, _NO_CURVE, on_request=True),
    "e90": Metric("90th percentile of calibration error", "smooth", 0, 1, _NO_CURVE, on_request=True),
}
