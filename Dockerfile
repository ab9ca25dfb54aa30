FROM python:3.14-slim

WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY streamforest streamforest
ARG EXTRAS=
RUN pip install --no-cache-dir --only-binary :all: --no-binary liac-arff \
        --constraint constraints.txt ".${EXTRAS}" \
    && useradd --system --uid 10001 streamforest \
    && install --directory --owner streamforest --mode 700 /data

# Kernels are compiled for the processor that runs them, so they are cached in the volume.
ENV STREAMFOREST_HOST=0.0.0.0 \
    STREAMFOREST_PORT=8000 \
    STREAMFOREST_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/data/kernels
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000

# Kubernetes and Docker links set STREAMFOREST_PORT to a URL, which the service ignores too.
HEALTHCHECK --interval=5s --start-period=5m \
    CMD port="${STREAMFOREST_PORT##*://*}"; \
        python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:${port:-8000}/ready')"
ENTRYPOINT ["streamforest"]
CMD ["serve"]
