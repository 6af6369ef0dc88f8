import pickle

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.datasets import load_breast_cancer, make_classification, make_regression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from knnscore.sklearn import KNeighborsClassifier, KNeighborsRegressor


@parametrize_with_checks([KNeighborsRegressor(), KNeighborsClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", [{}, {"p": 1}, {"metric": "cosine"}])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_regressor_agrees_with_scikit_learn(metric, weights):
    X, y = make_regression(400, 6, random_state=0)
    ours, theirs = (
        kind(7, weights=weights, **metric).fit(X[100:], y[100:])
        for kind in (KNeighborsRegressor, neighbors.KNeighborsRegressor)
    )
    ours = pickle.loads(pickle.dumps(ours))
    np.testing.assert_allclose(ours.predict(X[:100]), theirs.predict(X[:100]))
    np.testing.assert_allclose(ours.kneighbors(X[:100], 11), theirs.kneighbors(X[:100], 11))


def test_classifier_agrees_with_scikit_learn():
    X, codes = make_classification(400, 8, n_informative=4, n_classes=3, random_state=0)
    y = np.array(["pine", "ash", "elm"])[codes]
    ours, theirs = (
        kind(weights="distance").fit(X[100:], y[100:])
        for kind in (KNeighborsClassifier, neighbors.KNeighborsClassifier)
    )
    assert ours.predict(X[:100]).tolist() == theirs.predict(X[:100]).tolist()
    np.testing.assert_allclose(ours.predict_proba(X[:100]), theirs.predict_proba(X[:100]))


def test_grid_search_over_a_pipeline_gives_scikit_learns_scores():
    grid = {"kneighborsclassifier__n_neighbors": [1, 5], "kneighborsclassifier__p": [1, 2]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind()), grid, cv=3)
        .fit(*load_breast_cancer(return_X_y=True))
        .cv_results_["mean_test_score"]
        for kind in (KNeighborsClassifier, neighbors.KNeighborsClassifier)
    )
    assert ours.tolist() == theirs.tolist()
