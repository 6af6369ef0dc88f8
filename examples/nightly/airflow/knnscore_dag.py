"""Scores each day's queries. A backfill is one run for each day, through `--date`."""

import datetime as dt

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG("knnscore", schedule="0 2 * * *", start_date=dt.datetime(2027, 1, 1, tzinfo=dt.UTC)):
    BashOperator(
        task_id="score",
        bash_command='knnscore run "${KNNSCORE_JOB:-/srv/knnscore/job.toml}" --date {{ ds }}',
        retries=2,
    )
