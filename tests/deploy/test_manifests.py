"""The manifests, judged by a real Kubernetes API server and by Compose. No pod runs."""

import json
import os
import secrets

import pytest

from support.programs import ROOT, run, running, tool
from support.server import free_port, wait_until

DEPLOY = ROOT / "deploy"
VARIANTS = sorted(path.parent for path in DEPLOY.rglob("kustomization.yaml"))
APPLY = ("apply", "--dry-run=server", "--warnings-as-errors", "--output=json")
every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """kubectl, in a namespace that enforces the restricted Pod Security Standard."""
    for program in ("etcd", "kube-apiserver", "kubectl", "openssl"):
        tool(program)
    work, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16)
    etcd_port, peer_port, port = free_port(), free_port(), free_port()
    etcd_url = f"http://127.0.0.1:{etcd_port}"
    (work / "tokens").write_text(f"{token},admin,1,system:masters\n")
    (work / "config").touch()
    run("openssl", "genrsa", "-out", work / "key", "2048")
    etcd = [
        f"--data-dir={work / 'etcd'}",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
    ]
    server = [
        f"--etcd-servers={etcd_url}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        f"--cert-dir={work}",
        f"--token-auth-file={work / 'tokens'}",
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--service-account-issuer=https://localhost",
        f"--service-account-key-file={work / 'key'}",
        f"--service-account-signing-key-file={work / 'key'}",
    ]
    client = [
        f"--kubeconfig={work / 'config'}",
        f"--cache-dir={work / 'cache'}",
        f"--server=https://127.0.0.1:{port}",
        f"--certificate-authority={work / 'apiserver.crt'}",
        f"--token={token}",
        "--namespace=transom",
    ]

    def kubectl(*arguments, **options):
        return run("kubectl", *client, *arguments, **options)

    with (
        running("etcd", *etcd, log=work / "etcd.log"),
        running("kube-apiserver", *server, log=work / "server.log"),
    ):
        wait_until(
            lambda: not kubectl("get", "--raw=/readyz", check=False).returncode, "the server"
        )
        kubectl("create", "namespace", "transom")
        kubectl("label", "namespace", "transom", "pod-security.kubernetes.io/enforce=restricted")
        yield kubectl


def accepted(kubectl, variant):
    """The variant's objects by kind, as the server would store them."""
    listing = json.loads(kubectl(*APPLY, "--kustomize", variant).stdout)
    return {item["kind"]: item for item in listing["items"]}


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


@every_variant
def test_the_server_accepts_it_and_its_parts_refer_to_each_other(kubectl, variant):
    objects = accepted(kubectl, variant)
    labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"] == labels
    assert objects["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"] == labels
    if variant.name != "base":
        assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
        scaled = objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
        assert scaled["name"] == objects[scaled["kind"]]["metadata"]["name"]

    pod = pod_of(objects)
    [container] = pod["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    [ingress] = objects["NetworkPolicy"]["spec"]["ingress"]
    assert [port["targetPort"] for port in objects["Service"]["spec"]["ports"]] == list(ports)
    assert [port["port"] for port in ingress["ports"]] == list(ports)
    assert {"name": "TRANSOM_GRPC_PORT", "value": str(ports["grpc"])} in container["env"]
    assert pod["enableServiceLinks"] is False
    assert container["securityContext"]["readOnlyRootFilesystem"] is True
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > pause + 30


@every_variant
def test_the_store_is_a_claimed_volume_that_every_replica_has(kubectl, variant):
    objects = accepted(kubectl, variant)
    pod = pod_of(objects)
    [container] = pod["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    mounts = {each["mountPath"]: each["name"] for each in container["volumeMounts"]}
    [volume] = [v for v in pod["volumes"] if v["name"] == mounts[variables["TRANSOM_STORE"]]]
    claim = objects["PersistentVolumeClaim"]
    assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    assert "TRANSOM_API_KEYS" in variables
    deployment = objects["Deployment"]["spec"]
    most = deployment["replicas"] + deployment["strategy"]["rollingUpdate"]["maxSurge"]
    if most > 1 or "HorizontalPodAutoscaler" in objects:
        assert claim["spec"]["accessModes"] == ["ReadWriteMany"]


def test_the_gpu_overlay_asks_for_a_gpu_on_any_architecture(kubectl):
    pod = pod_of(accepted(kubectl, DEPLOY / "kubernetes/overlays/gpu"))
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert {"name": "TRANSOM_REQUIRE_GPU", "value": "true"} in pod["containers"][0]["env"]
    assert "kubernetes.io/arch" not in pod["nodeSelector"]


@pytest.mark.parametrize(
    ("good", "bad", "complaint"),
    [
        ("runAsNonRoot: true", "runAsNonRoot: false", "violate PodSecurity"),
        ("readinessProbe", "readynessProbe", "unknown field"),
    ],
)
def test_the_server_would_refuse_a_mistake(kubectl, good, bad, complaint):
    manifests = kubectl("kustomize", DEPLOY / "kubernetes/base").stdout.replace(good, bad)
    refused = kubectl(*APPLY, "--filename=-", input=manifests, check=False)
    assert refused.returncode != 0
    assert complaint in refused.stderr


def test_compose_accepts_its_file_only_with_a_key():
    tool("docker-compose")
    command = ("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format=json")
    config = run(*command, env={**os.environ, "TRANSOM_API_KEYS": "key"})
    assert json.loads(config.stdout)["services"]["transom"]["read_only"] is True
    keyless = run(*command, env={**os.environ, "TRANSOM_API_KEYS": ""}, check=False)
    assert keyless.returncode != 0
    assert "TRANSOM_API_KEYS" in keyless.stderr
