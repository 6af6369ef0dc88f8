"""The report as a browser draws it."""

import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP\t*\t~NOTFOUND",
]

pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")


def drawn(run):
    """The page's main element once its script has run, checked to have drawn every chart."""
    assert run.status == 0, run.stderr
    flags = [
        *OFFLINE,
        f"--user-data-dir={run.folder.parent / 'browser'}",
        "--enable-logging=stderr",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [BROWSER, *flags, "--dump-dom", (run.folder / "report.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert ":CONSOLE" not in done.stderr
    main = re.search(r"<main>.*</main>", done.stdout, re.DOTALL)[0]
    assert main.count("data-figure=") == main.count('class="plot-container') > 0
    return re.sub(r' data-(figure|unformatted)="[^"]*"', "", main)


def headings(main):
    return [unescape(text) for text in re.findall(r"<h[23]>(.*?)</h", main)]


def table(rows, columns, seed):
    values = np.random.default_rng(seed).normal(size=(rows, columns))
    frame = pd.DataFrame(values).add_prefix("x")
    return pd.concat([frame, pd.DataFrame({"y": 9 + values[:, 0] + values[:, 1] / 20})], axis=1)


def test_regression_report_has_its_sections_in_order(work):
    queries = table(300, 2, 1).assign(shop="a")
    queries.loc[0, "x1"] = np.nan
    found = headings(drawn(work.score(table(500, 2, 0), queries, "--slice shop")))
    expected = [
        "Published, and nothing stands out",
        "RMSE",
        "Predicted and actual values",
        "Predicted against actual",
        "Residuals",
        "By shop",
        "Drift",
        "Rejected rows",
        "Worst misses",
        "Settings",
    ]
    assert [heading for heading in found if heading in expected] == expected


def test_report_without_labels_names_the_one_shifted_feature_of_784(work):
    queries = table(200, 784, 1).drop(columns="y")
    queries["x500"] += 3
    main = drawn(work.score(table(300, 784, 0), queries, ""))
    assert 'differ from the reference in "x500".' in main
    assert "Predictions beside the reference's values" in headings(main)
    assert "RMSE" not in main
    assert main.count("<tr") < 20


def test_users_text_stays_text(work):
    labels = ["<script>document.body.remove()</script>", '<a href="x">a</a>', "<img src=x>", "'\""]
    labels += [f"class {number}" for number in range(22)]
    rows = {"<b>x</b>": np.arange(52) / 2, "y": labels * 2, "key": labels * 2}
    flags = "--id key --slice key"
    main = drawn(work.score(rows, rows | {"y": labels[::-1] * 2}, flags))
    assert "Confusion matrix" in headings(main)
    assert "&lt;script&gt;document.body.remove()&lt;/script&gt;" in main
    assert not re.search(r"<(script|a|img)\b|<b>x</b>", main)


def test_tuning_report_draws_error_against_k(work):
    work.write("ref.csv", table(100, 2, 0))
    main = drawn(work.cli("tune --reference ref.csv --output out --target y"))
    assert "RMSE against k" in headings(main)
    assert main.count('class="js-line"') >= 8
