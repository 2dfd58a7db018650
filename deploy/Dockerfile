# From the top of the repository: docker build -f deploy/Dockerfile -t headrace .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY core core
COPY streams streams
COPY agents agents
COPY providers providers
COPY tools tools
COPY cli cli
COPY examples examples
RUN python -m venv /opt/headrace && /opt/headrace/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/headrace /opt/headrace
RUN useradd --uid 65532 --user-group --create-home --home-dir /var/lib/headrace headrace
ENV PATH=/opt/headrace/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    XDG_STATE_HOME=/var/lib/headrace
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["headrace"]
