"""A portable runner, with Beam's workers in processes of their own."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from servers import Sales, free_port, serving

PRISM = Path(sys.prefix, "bin/prism")


@contextmanager
def cluster(folder, pool_prefix=()):
    """Yields the flags for a Prism server and a worker pool."""
    jobs, pool = free_port(), free_port()
    workers = [*pool_prefix, sys.executable, "-m", "apache_beam.runners.worker.worker_pool_main"]
    with (
        serving([PRISM, f"--job_port={jobs}", "--serve_http=false"], jobs, folder / "prism.log"),
        serving([*workers, f"--service_port={pool}"], pool, folder / "pool.log"),
    ):
        yield (
            f"--runner PortableRunner --job_endpoint localhost:{jobs} "
            f"--environment_type EXTERNAL --environment_config localhost:{pool}"
        )


@pytest.mark.parametrize("target", ["price", "band"])
def test_prism_runner_gives_the_local_results(work, target):
    sales = Sales(str(work.folder), target)
    run = work.cli(f"run {sales.flags} --runner PrismRunner --prism_location {PRISM}")
    assert run.status == 0, run.stderr
    sales.assert_published()


def test_worker_process_indexes_once_and_reads_from_s3(work, s3):
    sales = Sales(s3)
    # A bare pool's workers set up no logging of their own.
    (work.folder / "sitecustomize.py").write_text("import logging; logging.basicConfig(level=20)")
    search = os.pathsep.join([str(work.folder), os.environ.get("PYTHONPATH", "")])
    with cluster(work.folder, ["env", f"PYTHONPATH={search}"]) as flags:
        run = work.cli(f"run {sales.flags} {flags}")
    assert run.status == 0, run.stderr
    sales.assert_published()
    assert (work.folder / "pool.log").read_text().count("Opening 3,000 reference rows") == 1


def test_workers_failure_in_a_fit_keeps_its_exit_status(work):
    # The driver's sample does not reach the file with the bad row.
    for number in range(8):
        work.write(f"ref/{number}.csv", f"x,y\n{number},0.5\n{'' if number == 7 else 9},1.5\n")
    job = "fit --reference ref --output out --target y -k 1 --max-rejected 0"
    with cluster(work.folder) as flags:
        run = work.cli(f"{job} {flags}")
    run.assert_failed(3, "1 of 16 reference rows")
    assert "on PortableRunner" in run.stderr


def test_workers_failure_reaches_the_driver_with_its_exit_status(work):
    sales = Sales(str(work.folder))
    with cluster(work.folder) as flags:
        run = work.cli(f"run {sales.flags} {flags} --max-rejected 0")
    run.assert_failed(3, "2 of 6,000 query rows")


def test_fit_and_then_run_from_the_model(work, shards_of):
    sales, flags = Sales(str(work.folder)), f"--runner PrismRunner --prism_location {PRISM}"
    shards_of(800)
    assert work.cli(f"fit {sales.fit_flags} {flags}").metrics["shards"] >= 4
    run = work.cli(f"run {sales.model_flags} {flags}")
    assert run.status == 0, run.stderr
    sales.assert_published()


def test_worker_that_cannot_see_a_local_path_says_so(work):
    private = work.folder / "private"
    sales = Sales(str(private))
    hide = f'mount -t tmpfs none {private} && exec "$@"'
    with cluster(work.folder, ["unshare", "--mount", "sh", "-c", hide, "sh"]) as flags:
        run = work.cli(f"run {sales.flags} {flags}")
    run.assert_failed(2, f"A worker cannot see the local folder {private}/out")
    assert not os.path.exists(private / "out/manifest.json")
