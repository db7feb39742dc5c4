# docker build --target cpu -t gradwire:cpu .
# docker build --target cuda -t gradwire:cuda .    (with --build-arg CUDA=12 for older drivers)
# --build-arg CUDA_TARGETS="sm_80 sm_90" compiles its kernels for those cards, and not for all.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE deploy/constraints.txt ./
COPY protos protos
COPY client client
COPY server server
RUN python -m venv /opt/gradwire \
    && /opt/gradwire/bin/pip install --no-cache-dir -c constraints.txt ".[onnx]" \
    && NUMBA_CACHE_DIR=/opt/gradwire/kernels /opt/gradwire/bin/gradwire selfcheck --device cpu --scale 1 \
    && chmod -R a+rX /opt/gradwire/kernels

FROM build AS build-cuda
# The wheels bring NVRTC, cuBLAS, cuSOLVER and the CUDA runtime, and the container runtime mounts the driver.
ARG CUDA=13
COPY deploy/cuda${CUDA}.txt cuda.txt
RUN /opt/gradwire/bin/pip install --no-cache-dir -c constraints.txt -r cuda.txt
ARG CUDA_TARGETS=""
RUN CUPY_CACHE_DIR=/opt/gradwire/cuda /opt/gradwire/bin/gradwire precompile ${CUDA_TARGETS} \
    && chmod -R a+rX /opt/gradwire/cuda

FROM ${BASE} AS runtime
COPY deploy/entrypoint.sh /usr/local/bin/entrypoint
ENV PATH=/opt/gradwire/bin:/usr/local/bin:/usr/bin:/bin \
    NUMBA_CACHE_DIR=/tmp/gradwire/kernels \
    XDG_STATE_HOME=/var/lib \
    GRADWIRE_SERVE_WARM=true \
    GRADWIRE_SERVE_HOST=0.0.0.0 \
    GRADWIRE_SERVE_HTTP_PORT=9464
# The server keeps its variables under this folder. A new volume takes its owner.
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/gradwire
USER 10001:10001
EXPOSE 50051 9464
# Not urllib, which would ask a proxy.
HEALTHCHECK --interval=10s --timeout=5s --start-period=600s \
    CMD python -c "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', int(os.environ['GRADWIRE_SERVE_HTTP_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"
ENTRYPOINT ["/bin/sh", "/usr/local/bin/entrypoint"]
CMD ["serve"]

FROM runtime AS cuda
COPY --from=build-cuda /opt/gradwire /opt/gradwire
# A server only reads this cache, so it stays where it was built.
ENV CUPY_CACHE_DIR=/opt/gradwire/cuda \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    GRADWIRE_SERVE_DEVICE=cuda:0

# Last, so that it is the default target.
FROM runtime AS cpu
COPY --from=build /opt/gradwire /opt/gradwire
ENV GRADWIRE_SERVE_DEVICE=cpu
