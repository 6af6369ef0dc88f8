"""What 0.1.0 pickled opens, gives the answers that it gave, and can be saved anew."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import knnscore

STORED = Path(__file__).parent / "0.1.0"


def upgraded(work, name):
    path = work.write("old.pkl", gzip.decompress((STORED / f"{name}.pkl.gz").read_bytes()))
    stored = json.loads((STORED / f"{name}.json").read_text())
    return knnscore.upgrade_pickle(path), stored["queries"], stored["answers"]


@pytest.mark.parametrize("name", ["regression", "classification", "cosine"])
def test_model(work, name):
    model, queries, answers = upgraded(work, name)
    assert (
        np.asarray(model.rejected["raw_record"]).tolist()
        == answers["rejected_reference"]["raw_record"]
    )
    model.save("saved")
    for one in (model, knnscore.Model.load("saved"), pickle.loads(pickle.dumps(model))):
        result = one.score(pd.DataFrame(queries))
        found = result.predictions.reset_index(drop=True)
        assert list(found) == list(answers["predictions"])
        for column in found.columns.drop("source_file", errors="ignore"):
            for ours, theirs in zip(found[column], answers["predictions"][column], strict=True):
                if np.asarray(theirs).dtype == float:
                    np.testing.assert_allclose(ours, theirs, rtol=1e-12)
                else:
                    np.testing.assert_array_equal(ours, theirs)
        assert result.rejected.reason.tolist() == answers["rejected"]["reason"]
        for key in ("rows", "reference", "abstained"):
            assert result.metrics[key] == answers["metrics"][key]


def test_pipeline_that_holds_an_estimator(work):
    pipeline, queries, answers = upgraded(work, "pipeline")
    for one in (pipeline, pickle.loads(pickle.dumps(pipeline))):
        assert one.predict(queries).tolist() == answers["predict"]


def test_classifier(work):
    classifier, queries, answers = upgraded(work, "classifier")
    assert classifier.predict(queries).tolist() == answers["predict"]
    assert classifier.predict_proba(queries).tolist() == answers["predict_proba"]


def test_index(work):
    index, queries, answers = upgraded(work, "index")
    found = index.search(np.array(queries), answers["k"])
    assert [one.tolist() for one in found] == [answers["distances"], answers["rows"]]


def test_todays_pickle_opens_as_it_is(work):
    model = knnscore.Model.fit(pd.DataFrame({"x": [1, 9], "y": [0.5, 1.5]}), target="y", k=1)
    again = knnscore.upgrade_pickle(work.write("new.pkl", pickle.dumps({"model": model})))["model"]
    assert again.score(pd.DataFrame({"x": [8]})).predictions.prediction.tolist() == [1.5]
