"""The figures by which `tune` can rank settings."""

import math
from typing import NamedTuple

from knnscore.errors import figure


class Objective(NamedTuple):
    label: str
    is_error: bool
    form: str = ""

    def error(self, value: float | None) -> float:
        """Lower is better."""
        if value is None:
            return math.inf
        return value if self.is_error else -value

    def shown(self, value: float | None) -> str:
        if value is None:
            return "undefined"
        return format(value, self.form) if self.form else figure(value)


OBJECTIVES = {
    "rmse": Objective("RMSE", is_error=True),
    "mae": Objective("MAE", is_error=True),
    "median_ape": Objective("Median error", is_error=True, form=".2%"),
    "accuracy": Objective("Accuracy", is_error=False, form=".2%"),
    "balanced_accuracy": Objective("Balanced accuracy", is_error=False, form=".2%"),
    "roc_auc": Objective("ROC AUC", is_error=False, form=".4f"),
    "average_precision": Objective("Average precision", is_error=False, form=".4f"),
}
