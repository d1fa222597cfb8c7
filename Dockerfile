# docker build -t virtface .                               serving on a CPU, without torch
# docker build -t virtface --build-arg BUNDLED_PACK=no .   the same, without the non-commercial weights
# docker build -t virtface:cuda --target cuda .            training and serving on NVIDIA GPUs

# 3.11 is the newest Python with a wheel of yuface, the detector that needs no download.
ARG BASE=docker.io/library/python:3.11-slim-bookworm


FROM ${BASE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/virtface/bin:$PATH
WORKDIR /source
# From pyproject.toml alone, so that a change of source does not install them again.
COPY pyproject.toml .
RUN python -m venv /opt/virtface \
 && python -c "import pathlib, tomllib; \
project = tomllib.loads(pathlib.Path('pyproject.toml').read_text())['project']; \
lists = {'serve': project['dependencies'], **project['optional-dependencies']}; \
[pathlib.Path(f'{name}.txt').write_text('\n'.join(lines)) for name, lines in lists.items()]" \
 && pip install -r serve.txt -r postgres.txt -r video.txt


FROM dependencies AS cuda-dependencies
# The CPU and GPU packages of ONNX Runtime overwrite each other's files. CUDA and cuDNN come as wheels.
RUN pip uninstall --yes onnxruntime && pip install -r train.txt "onnxruntime-gpu[cuda,cudnn]"


FROM dependencies AS project
ARG BUNDLED_PACK=yes
COPY . .
RUN case "$BUNDLED_PACK" in \
      yes) ;; \
      no) rm -r models/virtface_models/packs/virtface-s* ;; \
      *) echo "BUNDLED_PACK must be yes or no, not '$BUNDLED_PACK'." >&2; exit 1 ;; \
    esac \
 && pip wheel --no-deps --wheel-dir /wheel . \
 && pip install --no-deps --prefix /project /wheel/*.whl \
 && pip install --no-deps /wheel/*.whl
ARG SFACE=yes
ARG LIVENESS=yes
RUN mkdir -p /cache/virtface \
 && case "$SFACE" in \
      yes) XDG_CACHE_HOME=/cache virtface models pull sface \
           || { echo "sface cannot be had. Try again, or accept the fallback with --build-arg SFACE=no." >&2; exit 1; } ;; \
      no) ;; \
      *) echo "SFACE must be yes or no, not '$SFACE'." >&2; exit 1 ;; \
    esac \
 && case "$LIVENESS" in \
      yes) XDG_CACHE_HOME=/cache virtface models pull liveness \
           || echo "WARNING: the liveness nets are not in this image. Mount their files at /weights." >&2 ;; \
      no) ;; \
      *) echo "LIVENESS must be yes or no, not '$LIVENESS'." >&2; exit 1 ;; \
    esac \
 && chmod -R a+rX /cache /project


FROM ${BASE} AS runtime
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data --shell /usr/sbin/nologin virtface \
 && install -d -o virtface -g virtface -m 700 /data
# Since this address is not loopback, the service makes a key when it is given none.
ENV PATH=/opt/virtface/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    VIRTFACE_HOST=0.0.0.0 \
    VIRTFACE_PORT=8000 \
    VIRTFACE_DATA_DIR=/data \
    VIRTFACE_WEIGHTS_DIR=/weights \
    XDG_CACHE_HOME=/data/cache
WORKDIR /data
VOLUME /data
EXPOSE 8000
# http.client, because urllib would send this through HTTP_PROXY.
# Kubernetes sets VIRTFACE_PORT=tcp://… beside a Service named virtface, and the service then keeps its default.
HEALTHCHECK --interval=15s --timeout=10s --start-period=120s CMD ["python", "-I", "-S", "-c", \
"import http.client, os, sys; \
port = os.environ.get('VIRTFACE_PORT', '').strip(); \
server = http.client.HTTPConnection('127.0.0.1', int(port) if port.isdecimal() else 8000, timeout=8); \
server.request('GET', '/readyz'); \
sys.exit(server.getresponse().status != 200)"]
ENTRYPOINT ["virtface"]
CMD ["serve"]


FROM runtime AS cuda
# torch.compile needs a compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
COPY --from=cuda-dependencies /opt/virtface /opt/virtface
COPY --from=project /project /opt/virtface
COPY --from=project /cache/virtface /weights
ENV VIRTFACE_DEVICE=cuda NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001


FROM runtime AS serve
COPY --from=dependencies /opt/virtface /opt/virtface
COPY --from=project /project /opt/virtface
COPY --from=project /cache/virtface /weights
USER 10001:10001
