"""An S3 server on loopback, and an environment in which clients look nowhere else."""

import contextlib

import httpx
from moto.server import ThreadedMotoServer

# With credentials given, no client asks an instance's metadata address for them.
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
BUCKET = "transom"


@contextlib.contextmanager
def s3_server():
    """The endpoint of a server that has the bucket."""
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        httpx.put(f"{endpoint}/{BUCKET}", timeout=120).raise_for_status()
        yield endpoint
    finally:
        server.stop()
