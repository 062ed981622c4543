"""What is public stays for good, so adding to it or taking from it has to be meant."""

import transom
import transom_client
from support.server import serving
from transom.ops.registry import KERNELS

LIBRARY = """DType Error Graph GraphBuilder Info Spec Tensor Verdict
    constant devices errors load_graph load_onnx run synchronize validate"""
CLIENT = "AsyncClient AsyncRemoteGraph Client Ref RemoteGraph StoredTensor UnreachableError"
MODEL = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
PATHS = {
    "GET": [
        *("/", "/docs", "/openapi.json", "/healthz", "/readyz", "/metrics", "/v1/devices"),
        *("/docs/swagger-ui-bundle.js", "/docs/swagger-ui.css"),
        *("/v1/kernels", "/v1/kernels/{name}", "/v1/tensors/{id}", "/v1/graphs", "/v1/graphs/{id}"),
        *("/v1/tensors", "/v1/names"),
        *("/v2", "/v2/health/live", "/v2/health/ready"),
        *(model + action for model in MODEL for action in ("", "/ready", "/config")),
    ],
    "POST": [
        *("/v1/kernels/{name}/run", "/v1/kernels/{name}/validate", "/v1/tensors"),
        *("/v1/graphs", "/v1/graphs/validate", "/v1/graphs/{id}/run", "/v1/graphs/{id}/validate"),
        *(f"{model}/infer" for model in MODEL),
        "/v2/repository/index",
    ],
    "PUT": ["/v1/graphs/{id}"],
    "DELETE": ["/v1/tensors/{id}", "/v1/graphs/{id}"],
}


def test_the_exports():
    assert set(transom.__all__) == {*LIBRARY.split(), *KERNELS}
    assert set(transom_client.__all__) == set(CLIENT.split())


def test_the_routes():
    with serving() as server:
        routes = server.app.routes
    served = {(method, route.path) for route in routes for method in route.methods - {"HEAD"}}
    assert served == {(method, path) for method, paths in PATHS.items() for path in paths}
