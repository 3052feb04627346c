# One image for every worker, the runner and the client. From the checkout's root:
#
#   docker build -f deploy/Dockerfile -t trainsmith .
FROM python:3.11-slim-bookworm

# tini passes signals on during the imports too, and reaps what a killed sandbox leaves.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /tmp/home --no-create-home trainsmith

# One of PyTorch's builds: cpu, or a CUDA one such as cu130.
ARG TORCH=cpu
ARG PIP_CONSTRAINT=/src/constraints.txt

# The dependencies have a layer of their own, which a change to the code leaves alone.
# hadolint ignore=DL3013
RUN --mount=source=constraints.txt,target=/src/constraints.txt \
    --mount=source=pyproject.toml,target=/src/pyproject.toml \
    python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        < /src/pyproject.toml > /tmp/requirements.txt \
    && pip install --no-cache-dir --no-deps --index-url "https://download.pytorch.org/whl/$TORCH" torch \
    && pip install --no-cache-dir --requirement /tmp/requirements.txt \
    && rm /tmp/requirements.txt

# hadolint ignore=DL3013
RUN --mount=target=/src pip install --no-cache-dir --no-deps /src && pip check

# Only /tmp is written. Whichever user runs the container makes these two folders there.
ENV HOME=/tmp/home TRAINSMITH_HOME=/tmp/trainsmith
# These are read as a process starts, too early for it to set them itself.
ENV PYTHONHASHSEED=0 MALLOC_ARENA_MAX=2

WORKDIR /tmp
USER 10001
ENTRYPOINT ["tini", "--", "trainsmith"]
CMD ["--help"]
