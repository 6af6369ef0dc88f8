"""Predicting: from neighbours to an amount or a class, and to the figures of how right that is."""

from knnscore.encoding.encoder import Encoder
from knnscore.job import ScoringSettings
from knnscore.reference.profile import Profile
from knnscore.targets.classification import Classification
from knnscore.targets.regression import Regression
from knnscore.targets.target import Target

__all__ = ["Target", "target_for"]


def target_for(encoder: Encoder, profile: Profile, settings: ScoringSettings) -> Target:
    kind = Regression if encoder.task == "regression" else Classification
    return kind(encoder, profile, settings)
