# A whole installation on one machine. Its settings come from .env: see docs/deployment.md.
name: waypost

x-waypost: &waypost
  build: .
  init: true
  env_file:
    - path: .env
      required: false
  environment:
    DATABASE_URL: postgres://waypost:${POSTGRES_PASSWORD:?set it in .env, to letters and digits}@postgres/waypost
    REDIS_URL: redis://redis:6379/0
    SECRET_KEY: ${SECRET_KEY:?set it in .env, to 50 or more random characters}
  volumes:
    - ./agents:/app:ro
    - home:/var/lib/waypost

x-after-migrations: &after-migrations
  migrate:
    condition: service_completed_successfully
  redis:
    condition: service_started

services:
  migrate:
    <<: *waypost
    command: [migrate, --no-input]
    depends_on:
      postgres:
        condition: service_healthy

  web:
    <<: *waypost
    depends_on: *after-migrations
    restart: unless-stopped
    stop_grace_period: 30s
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *waypost
    command: [worker]
    depends_on: *after-migrations
    restart: unless-stopped
    # Longer than the default step timeout, so that a deploy lets every step finish.
    stop_grace_period: 11m

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: waypost
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, to letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the temporary server of the first start does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=waypost]
      interval: 2s
      retries: 30

  # It carries only wake-ups, so nothing of it is saved.
  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, ""]

volumes:
  home:
  postgres:
