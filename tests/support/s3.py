"""A real S3 server on loopback: SeaweedFS, whose `weed` must be on the PATH."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.launch import eventually

KEYS = {"access_key": "tests", "secret_key": "only-for-tests"}
# So that boto3 reads none of the developer's files, and asks neither a metadata service nor a proxy.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_DEFAULTS_MODE": "standard",
    "AWS_CSM_ENABLED": "false",
    "no_proxy": "*",
}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def s3_server(monkeypatch):
    """Yields the environment in which Waypost uses it, and the bucket."""
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS's `weed` is not on the PATH.")
    from botocore.exceptions import BotoCoreError, ClientError
    from storages.backends.s3 import S3Storage

    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = KEYS | {"endpoint_url": f"http://127.0.0.1:{ports['s3.port']}", "region_name": "us-east-1"}
    options |= {"bucket_name": "files", "addressing_style": "path"}
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        credentials = [{"accessKey": KEYS["access_key"], "secretKey": KEYS["secret_key"]}]
        identities = [{"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}]
        Path(folder, "s3.json").write_text(json.dumps({"identities": identities}))
        flags = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false", "s3.port.iceberg": 0}
        flags |= {"dir": ".", "s3": "true", "s3.config": "s3.json", "volume.max": 40, "master.volumeSizeLimitMB": 1024}
        flags |= {f"{part}.localSocket": f"{folder}/{part}.sock" for part in ("filer", "s3")}
        command = [weed, "server", *(f"-{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(command, cwd=folder, env={"HOME": folder}, stdout=output, stderr=output)
        try:
            bucket = S3Storage(**options).bucket

            def is_ready():
                assert process.poll() is None, log.read_text()
                with suppress(BotoCoreError, ClientError):
                    return bucket.create()

            eventually(is_ready)
            storage = {
                "WAYPOST_STORAGE": "storages.backends.s3.S3Storage",
                "WAYPOST_STORAGE_OPTIONS": json.dumps(options),
            }
            yield OFFLINE | storage, bucket
        finally:
            process.kill()
            process.wait()
            for name, port in ports.items():  # No option moves these.
                Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)
