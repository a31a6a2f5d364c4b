"""A moto server on loopback, with dummy keys and no look-up of any other."""

import os
from contextlib import contextmanager
from typing import NamedTuple

import boto3
import pytest
import s3fs
import zarr.core.sync
from moto.server import ThreadedMotoServer

KEY, SECRET = "dummy-key-id", "dummy-secret"


class Request(NamedTuple):
    method: str
    path: str
    is_listing: bool
    is_signed: bool
    n_bytes: int


class Storage:
    """`requests` are those that it has answered. Set `allows_listing` to False to refuse that."""

    def __init__(self, server, name):
        self.requests = []
        self.allows_listing = True
        self._moto = server._server.app
        server._server.app = self._answer
        self.bucket = boto3.Session().resource("s3").create_bucket(Bucket=name)

    def _answer(self, environment, start_response):
        is_listing = "list-type" in environment["QUERY_STRING"]
        if is_listing and not self.allows_listing:
            start_response("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]
        body = b"".join(self._moto(environment, start_response))
        method, path = environment["REQUEST_METHOD"], environment["PATH_INFO"]
        self.requests.append(Request(method, path, is_listing, "HTTP_AUTHORIZATION" in environment, len(body)))
        return [body]

    def upload(self, folder, prefix, **options):
        for path in filter(os.path.isfile, folder.rglob("*")):
            self.bucket.put_object(Key=f"{prefix}/{path.relative_to(folder)}", Body=path.read_bytes(), **options)
        self.requests.clear()


def close_file_systems():
    """Drop the instances that fsspec keeps. Left to the garbage collector, a session would complain in a later test."""
    for system in list(s3fs.S3FileSystem._cache.values()):
        if system._s3 is not None:
            loop = None if system.asynchronous else system.loop  # None is zarr's, which uses the asynchronous ones
            zarr.core.sync.sync(system._s3creator.__aexit__(None, None, None), loop)
    s3fs.S3FileSystem.clear_instance_cache()


@contextmanager
def storage(name):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
            patch.delenv(variable)
        for variable, value in {
            "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "DEFAULT_REGION": "us-east-1",
            "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():  # fmt: skip
            patch.setenv(f"AWS_{variable}", value)
        close_file_systems()  # an instance remembers the endpoint of its first use
        started = Storage(server, name)
        yield started
        started.allows_listing = True
        started.bucket.objects.delete()
        close_file_systems()
    server.stop()
