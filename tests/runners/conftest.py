"""Servers on loopback: a real S3 server, a GCS emulator, and a stand-in for Dataflow's API."""

import http.client
import json
import socket
import sys
import threading
import time
import uuid
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import pytest
from gcp_storage_emulator.server import create_server
from google.cloud import storage as gcs

from knnscore import storage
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


def identities():
    """The S3 server's users: the tests' own, and one who has only what a policy gives."""
    secret = SECRETS["AWS_SECRET_ACCESS_KEY"]
    users = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": secret}], "actions": rights}
        for name, rights in (("tester", ["Admin"]), ("scorer", []))
    ]
    return {"identities": users}


@pytest.fixture(scope="session")
def s3_client(environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweedfs")
    (folder / "identities.json").write_text(json.dumps(identities()))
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
        f"-s3.config={folder}/identities.json",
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


class Proxy(ThreadingHTTPServer):
    """Stands before the S3 server, and notes the size of each answer that holds an object's bytes.

    Each request waits for `delay` seconds and then for `gate`, which is given its headers.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.fetched, self.delay, self.gate = [], 0, lambda headers: None


class _ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(self.server.delay)
        self.server.gate(self.headers)
        with closing(http.client.HTTPConnection("127.0.0.1", 8333, timeout=60)) as server:
            server.request(self.command, self.path, body, dict(self.headers))
            answer = server.getresponse()
            content = answer.read()
        if self.command == "GET" and "?" not in self.path:
            self.server.fetched.append(len(content))
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        size = answer.getheader("Content-Length", 0) if self.command == "HEAD" else len(content)
        self.send_header("Content-Length", str(size))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


@pytest.fixture
def reconnect(s3_client):
    """Changes the environment from which knnscore makes its S3 client, for one test."""

    def change(**variables):
        for name, value in variables.items():
            patch.setenv(name, value)
        storage._store.cache_clear()

    with pytest.MonkeyPatch.context() as patch:
        yield change
    storage._store.cache_clear()


@pytest.fixture
def proxy(reconnect):
    with Proxy() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        reconnect(AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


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
