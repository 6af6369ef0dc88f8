"""Servers on loopback: a real S3 server, a GCS emulator, and a stand-in for Dataflow's API."""

import json
import socket
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import pytest
from gcp_storage_emulator.server import create_server
from google.cloud import storage as gcs

from servers import free_port, serving, wait_until

SECRETS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-a-real-secret"}


def pytest_configure():
    reachable = [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]
    if reachable:
        pytest.exit("These tests must have no network but loopback: use `make test-runners`.", 2)


@pytest.fixture(scope="session", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        settings = {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
        for name, value in (SECRETS | settings | {"NO_GCE_CHECK": "true"}).items():
            patch.setenv(name, value)
        # Worker pools start `python`, and the schedulers' commands `knnscore`.
        patch.setenv("PATH", f"{sys.prefix}/bin", prepend=":")
        yield patch


@pytest.fixture(scope="session")
def s3_client(environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweedfs")
    command = [
        Path(sys.prefix, "seaweedfs/bin/weed"),
        *(
            "server",
            f"-dir={folder}",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3",
            "-s3.port=8333",
        ),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=1000"),
    ]
    environment.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:8333")
    with serving(command, 8333, folder / "log"):
        client = boto3.client("s3")
        wait_until(client.list_buckets)
        yield client


@pytest.fixture
def s3(s3_client):
    """The URL of a new, empty bucket."""
    name = uuid.uuid4().hex
    s3_client.create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def gcs_client(environment):
    port = free_port()
    environment.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    server = create_server("127.0.0.1", port, in_memory=True)
    server.start()
    yield gcs.Client(project=None)
    server.stop()


@pytest.fixture
def gs(gcs_client):
    """The URL of a new, empty bucket."""
    return f"gs://{gcs_client.create_bucket(uuid.uuid4().hex, project='tests').name}"


class FakeDataflow(ThreadingHTTPServer):
    """Accepts jobs. At the first poll it calls `work`, and from then on reports `state`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _DataflowHandler)
        self.jobs, self.state, self.work = [], "JOB_STATE_DONE", lambda: None
        self.flags = f"--dataflow_endpoint http://localhost:{self.server_port} --no_auth"


class _DataflowHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.jobs.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self._reply(self.server.jobs[-1] | {"id": "job-1", "currentState": "JOB_STATE_RUNNING"})

    def do_GET(self):
        if "/messages" in self.path:
            failure = {
                "id": "1",
                "messageText": "Quota exceeded.",
                "messageImportance": "JOB_MESSAGE_ERROR",
            }
            failed = self.server.state == "JOB_STATE_FAILED"
            return self._reply(
                {"jobMessages": [failure | {"time": "2027-01-02T00:00:00Z"}] * failed}
            )
        work, self.server.work = self.server.work, lambda: None
        work()
        return self._reply({"id": "job-1", "currentState": self.server.state})

    def _reply(self, content):
        body = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def dataflow():
    with FakeDataflow() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def examples(pytestconfig):
    return pytestconfig.rootpath / "examples/nightly"
