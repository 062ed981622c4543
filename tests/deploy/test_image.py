"""The image: built, run without root, capabilities or a writable root, and checked. Needs root.

TRANSOM_TEST_ARCH picks amd64 or arm64; the other than this machine's needs qemu in binfmt_misc.
"""

import contextlib
import json
import os
import platform
import secrets
import ssl
import sys
import time
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest
import tritonclient.grpc as triton

from support.certificates import self_signed
from support.programs import ROOT, run, tool
from support.server import free_port, wait_until

HOST_ARCH = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
ARCH = os.environ.get("TRANSOM_TEST_ARCH", HOST_ARCH)
MACHINE = {"amd64": "x86_64", "arm64": "aarch64"}[ARCH]
KEY = secrets.token_hex(16)
START_PERIOD_SECONDS = 300
"""What the image's health check allows."""
# These settings work inside another container or a small VM too, without systemd.
PODMAN = ("podman", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=file")
CONFINED = (
    "--pull=never",
    "--network=host",
    "--ulimit=nofile=4096:4096",
    "--ulimit=nproc=4096:4096",
    "--read-only",
    "--read-only-tmpfs=false",
    "--tmpfs=/tmp",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
)


class Container(NamedTuple):
    id: str
    url: str
    grpc_address: str

    def execute(self, *command, **options):
        return run(*PODMAN, "exec", self.id, *command, **options)

    def wait_until_healthy(self):
        def is_healthy():
            assert self.state()["Running"], self.log()
            time.sleep(1)  # each check starts a Python within the server's one core
            return run(*PODMAN, "healthcheck", "run", self.id, check=False).returncode == 0

        wait_until(is_healthy, "the health check", START_PERIOD_SECONDS)

    def log(self):
        return run(*PODMAN, "logs", self.id).stderr

    def state(self):
        return json.loads(run(*PODMAN, "inspect", self.id).stdout)[0]["State"]


def base_image(arch):
    name = f"localhost/transom-base:{arch}"
    run(Path(__file__).with_name("bootstrap-base.sh"), arch, name)
    return name


@pytest.fixture(scope="module")
def image():
    for program in ("buildah", "mmdebstrap", "podman", "runc"):
        tool(program)
    name = f"localhost/transom:test-{ARCH}"
    certificates = os.environ.get("SSL_CERT_FILE")
    run(
        *("buildah", "build", "--pull-never", "--layers", "--format=docker", "--isolation=chroot"),
        f"--platform=linux/{ARCH}",
        f"--build-arg=BUILDPLATFORM=linux/{HOST_ARCH}",  # buildah 1.28 does not set it itself
        f"--build-arg=BASE={base_image(ARCH)}",
        f"--build-arg=BUILD_BASE={base_image(HOST_ARCH)}",
        *([f"--secret=id=ca,src={certificates}"] if certificates else []),
        f"--tag={name}",
        ROOT,
    )
    return name


@contextlib.contextmanager
def started(image, *options, **variables):
    port, grpc_port = free_port(), free_port()
    variables |= {"TRANSOM_HOST": "127.0.0.1", "TRANSOM_PORT": port, "TRANSOM_GRPC_PORT": grpc_port}
    if ARCH == HOST_ARCH:
        options += ("--memory=4g", "--cpus=1")
    else:
        options += ("--init", f"--arch={ARCH}", "--env=QEMU_CPU")  # qemu cannot exit as process 1
        variables["TRANSOM_WARM_UP"] = "false"  # an emulated OpenCL compiler is very slow
    options += tuple(f"--env={name}={value}" for name, value in variables.items())
    name = run(*PODMAN, "run", "--detach", *CONFINED, *options, image).stdout.strip()
    try:
        yield Container(name, f"http://127.0.0.1:{port}", f"127.0.0.1:{grpc_port}")
    finally:
        run(*PODMAN, "rm", "--force", "--volumes", name)


@pytest.fixture(scope="module")
def container(image):
    with started(image, TRANSOM_API_KEYS=KEY) as container:
        container.wait_until_healthy()
        yield container


def test_it_runs_confined_and_carries_no_compiler(container):
    assert container.execute("id", "-u").stdout.strip() == "10001"
    refused = container.execute("touch", "/var/lib/file", check=False)
    assert "Read-only file system" in refused.stderr
    assert container.execute("sh", "-c", "command -v g++ cmake", check=False).stdout == ""


def test_it_has_its_devices_and_extras(container):
    headers = {"Authorization": f"Bearer {KEY}"}
    # Emulated, this is what opens OpenCL and compiles its self-check.
    reply = httpx.get(f"{container.url}/v1/devices", headers=headers, timeout=600)
    devices = {device["backend"]: device for device in reply.json()["devices"]}
    assert {"cpu", "opencl"} <= devices.keys(), reply.text
    assert devices["cpu"]["isa"].startswith("neon") == (ARCH == "arm64")
    if ARCH == HOST_ARCH:
        assert devices["cpu"]["threads"] == 1  # the quota, not the number of cores
    container.execute("python3", "-c", "import obstore, onnx, opentelemetry.sdk.trace")
    with triton.InferenceServerClient(container.grpc_address) as client:
        assert client.is_model_ready("add", headers={"authorization": f"Bearer {KEY}"})


def test_it_finds_nvidias_driver_where_gke_mounts_it(image, tmp_path):
    """PoCL stands in for the driver, and cannot be found under its own name."""
    tmp_path.chmod(0o755)
    (tmp_path / "empty").touch()
    (tmp_path / "libnvidia-opencl.so.1").symlink_to(f"/usr/lib/{MACHINE}-linux-gnu/libpocl.so.2")
    without_pocl = f"--volume={tmp_path / 'empty'}:/etc/OpenCL/vendors/pocl.icd:ro"
    command = (*PODMAN, "run", "--rm", *CONFINED, without_pocl, "--entrypoint=python3")
    listing = (image, "-c", "import pyopencl; print(pyopencl.get_platforms())")
    assert "PLATFORM_NOT_FOUND" in run(*command, *listing, check=False).stderr
    mounted = run(*command, f"--volume={tmp_path}:/usr/local/nvidia/lib64:ro", *listing)
    assert "Portable Computing Language" in mounted.stdout


def test_it_never_turns_ready_if_it_requires_a_gpu_and_has_only_pocl(image):
    with started(image, TRANSOM_REQUIRE_GPU="true") as container:

        def has_exited():
            with contextlib.suppress(httpx.TransportError):
                assert not httpx.get(f"{container.url}/readyz").is_success
            return not container.state()["Running"]

        wait_until(has_exited, "its exit")
        assert container.state()["ExitCode"] != 0
        assert "no GPU works: opencl:0: it is the CPU" in container.log()


def test_it_turns_healthy_with_tls_and_a_named_key(image, tmp_path):
    certificate, headers = self_signed(tmp_path), {"authorization": f"Bearer {KEY}"}
    certificate.chmod(0o644)
    with started(
        image,
        f"--volume={certificate}:/tls.pem:ro",
        TRANSOM_SSL_CERTFILE="/tls.pem",
        TRANSOM_NAMED_KEYS=f"shop:run={KEY}",
        TRANSOM_WARM_UP="false",
    ) as container:
        container.wait_until_healthy()
        tensors = f"{container.url.replace('http', 'https')}/v1/tensors"
        trusting = ssl.create_default_context(cafile=certificate)
        assert httpx.get(tensors, headers=headers, verify=trusting).status_code == 403
        with triton.InferenceServerClient(
            container.grpc_address, ssl=True, root_certificates=str(certificate)
        ) as client:
            assert client.is_model_ready("add", headers=headers)


def test_it_wants_its_key(container):
    assert httpx.get(f"{container.url}/v1/devices").status_code == 401


def test_it_will_not_start_open_to_the_network(image):
    isolated = [option for option in CONFINED if option != "--network=host"]
    refused = run(*PODMAN, "run", "--rm", *isolated, "--network=none", image, check=False)
    assert refused.returncode != 0
    assert "--allow-anonymous" in refused.stderr


def test_every_kernel_is_exact_on_every_device(container):
    # Emulated, OpenCL's compiler is too slow to go through every kernel.
    scopes = [[]] if ARCH == HOST_ARCH else [["--device=cpu:0"], ["--kernel=integral_image"]]
    for scope in scopes:
        command = (sys.executable, "-m", "transom_service", "check", f"--url={container.url}")
        print(run(*command, *scope, env={**os.environ, "TRANSOM_API_KEY": KEY}).stdout)


def test_an_upload_outlasts_a_restart(container):
    headers, tensors = {"Authorization": f"Bearer {KEY}"}, f"{container.url}/v1/tensors"
    stored = httpx.post(tensors, json={"dtype": "u8", "data": [7]}, headers=headers).json()["id"]
    run(*PODMAN, "restart", "--time=35", container.id)
    container.wait_until_healthy()
    assert httpx.get(f"{tensors}/{stored}", headers=headers).json()["data"] == [7]


def test_it_stops_when_asked(container):
    run(*PODMAN, "stop", "--time=35", container.id)
    assert container.state()["ExitCode"] == 0
