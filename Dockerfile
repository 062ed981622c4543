# Builds for linux/amd64 and linux/arm64, on either. The compiler and the installer run on the
# building machine's own CPU, so for the other one only the system stage's apt-get is emulated.
ARG BASE=debian:bookworm-slim
ARG BUILD_BASE=${BASE}

FROM ${BASE} AS system
# The NVIDIA container runtime mounts its OpenCL driver but does not register it.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates pocl-opencl-icd python3 \
 && rm -rf /var/lib/apt/lists/* \
 && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd \
 && useradd --uid 10001 --user-group --home-dir /tmp --shell /usr/sbin/nologin transom \
 && install --directory --owner transom --group transom /var/lib/transom

FROM --platform=${BUILDPLATFORM} ${BUILD_BASE} AS build
ARG TARGETARCH
RUN case "$TARGETARCH" in \
      amd64) echo x86_64 ;; \
      arm64) echo aarch64 ;; \
      *) echo "there is no image for '$TARGETARCH'; build for amd64 or arm64" >&2; exit 1 ;; \
    esac > /machine \
 && dpkg --add-architecture "$TARGETARCH" \
 && apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates ccache g++ python3-venv \
      "g++-$(tr _ - < /machine)-linux-gnu" "libpython3-dev:$TARGETARCH"

# Behind a proxy that re-signs TLS, pass its certificates as --secret id=ca,src=FILE.
WORKDIR /src
COPY constraints.txt pyproject.toml ./
ENV PATH=/tools/bin:$PATH UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca SSL_CERT_FILE=/run/secrets/ca; fi \
 && python3 -m venv /tools \
 && pip install --no-cache-dir --constraint constraints.txt cmake nanobind ninja numpy scikit-build-core uv \
 && uv venv --python /usr/bin/python3 /opt/transom \
 && uv pip install --python /opt/transom --python-platform "$(cat /machine)-manylinux_2_36" \
      --only-binary :all: --constraints constraints.txt \
      --requirements pyproject.toml --extra grpc --extra onnx --extra otel --extra s3

COPY . .
RUN --mount=type=cache,target=/ccache \
    machine=$(cat /machine) \
 && CXX="$machine-linux-gnu-g++" \
    CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_DIR=/ccache CCACHE_BASEDIR=/src \
    _PYTHON_HOST_PLATFORM="linux-$machine" \
    SETUPTOOLS_EXT_SUFFIX=".cpython-311-$machine-linux-gnu.so" \
    pip wheel --no-build-isolation --no-deps --no-index --wheel-dir /wheel . \
      --config-settings build-dir=build/native \
      --config-settings cmake.define.TRANSOM_WERROR=ON \
      --config-settings cmake.define.CMAKE_SYSTEM_NAME=Linux \
      --config-settings cmake.define.CMAKE_SYSTEM_PROCESSOR="$machine" \
 && uv pip install --python /opt/transom --python-platform "$machine-manylinux_2_36" \
      --no-deps --offline /wheel/*.whl

FROM system
COPY --from=build /opt/transom /opt/transom
COPY deploy/health_check.py /opt/transom/

# PoCL lists no device unless it can write its cache, so that goes under /tmp.
# XDG_DATA_HOME puts the default store on the volume.
# GKE mounts NVIDIA's driver in /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/transom/bin:$PATH \
    XDG_CACHE_HOME=/tmp/cache \
    XDG_DATA_HOME=/var/lib \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    TRANSOM_HOST=0.0.0.0 \
    TRANSOM_PORT=8000
USER 10001:10001
VOLUME /var/lib/transom
EXPOSE 8000 8001
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m \
  CMD ["python3", "/opt/transom/health_check.py"]
ENTRYPOINT ["transom"]
CMD ["serve"]
