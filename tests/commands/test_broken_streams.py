"""Standard output and error that take nothing never change how a run ends."""

import os
import subprocess
import sys

import pytest

JOB = "--reference ref.csv --queries ref.csv --output out --target y -k 1"


@pytest.fixture(autouse=True)
def reference(work):
    work.write("ref.csv", "höhe,y\n1,0.5\n9,1.5\n")


def status(line, **streams):
    command = ["sh", "-c", f'exec "$0" -m knnscore {line}', sys.executable]
    return subprocess.run(command, **streams).returncode


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "ending", [">/dev/full 2>&-", "--log-format json --verbose >&- 2>/dev/full"]
)
def test_full_or_closed_streams_leave_every_status_as_it_was(work, ending):
    assert status(f"run {JOB} -k 0 {ending}") == 2
    assert status(f"run {JOB} {ending}") == 0
    assert work.cli(f"run {JOB}").predictions == [0.5, 1.5]


def test_pipe_with_no_reader_hides_neither_a_failed_gate_nor_success():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert status(f"run {JOB} --require 'mae>1'", stdout=pipe, stderr=pipe) == 4
        assert status(f"run {JOB}", stdout=pipe, stderr=pipe) == 0
    assert os.path.exists("out/manifest.json")


def test_characters_that_the_stream_lacks_are_escaped(work, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert status(f"check {JOB} >said") == 0
    assert r'"h\xf6he"' in (work.folder / "said").read_text()


def test_no_file_can_take_a_closed_streams_descriptor():
    program = (
        "import os, sys; os.close(1); os.close(2)\n"
        "from knnscore.streams import fill_closed_descriptors; fill_closed_descriptors()\n"
        "os._exit(os.open('ref.csv', os.O_RDONLY))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode > 2
