# One image for the console, the workers and every command. See docs/deployment.md.
FROM python:3.14-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/waypost && /opt/waypost/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.14-slim
COPY --from=build /opt/waypost /opt/waypost
RUN useradd --create-home --uid 10001 waypost && install -d -o waypost /var/lib/waypost /app
USER 10001
# Agent modules are found from here.
WORKDIR /app
ENV PATH=/opt/waypost/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    WAYPOST_HOME=/var/lib/waypost \
    WAYPOST_LOG_FORMAT=json
EXPOSE 8000
ENTRYPOINT ["waypost"]
CMD ["web", "--host", "0.0.0.0"]
