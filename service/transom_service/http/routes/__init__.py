"""Every route, in the order in which paths are tried."""

from transom_service.http.routes import graphs, health, kernels, open_inference, pages, tensors

ENDPOINTS = (
    *kernels.ENDPOINTS,
    *graphs.ENDPOINTS,
    *tensors.ENDPOINTS,
    *health.ENDPOINTS,
    *open_inference.ENDPOINTS,
    *pages.ENDPOINTS,
)
