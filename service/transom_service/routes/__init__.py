"""Every route, in the order in which paths are tried."""

from transom_service.routes import health, kernels

ENDPOINTS = (*kernels.ENDPOINTS, *health.ENDPOINTS)
