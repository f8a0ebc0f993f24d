FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src

# A build of torch on PyTorch's own index: cpu, or a CUDA one such as cu130. Where that index
# cannot be reached, pip takes whichever build its own index has.
ARG TORCH=cpu
COPY constraints.txt ./
RUN pip install -c constraints.txt --extra-index-url "https://download.pytorch.org/whl/${TORCH}" torch

COPY pyproject.toml ./
RUN touch README.md && mkdir headrace \
    && pip install -c constraints.txt '.[all]' \
    && pip uninstall -y headrace && rm -r README.md headrace headrace.egg-info build

# The folder with your own env: its modules, its data and its requirements.txt.
ARG PROJECT=project
COPY ${PROJECT}/requirements.txt ./
RUN pip install -r requirements.txt

COPY README.md ./
COPY services services
COPY headrace headrace
RUN pip install --no-deps . && pip check \
    && useradd --uid 10001 --home-dir /tmp headrace \
    && install -d -o headrace -g headrace /app/runs /secret /config

WORKDIR /app
COPY --chown=10001:10001 configs configs
COPY --chown=10001:10001 ${PROJECT} ./
USER 10001:10001
# Libraries size their thread pools from the host, not from the container's quota. Learners bring their own threads.
ENV OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1
ENTRYPOINT ["headrace"]
