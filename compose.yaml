# One container on SQLite:     docker compose up -d
# Two replicas on PostgreSQL:  POSTGRES_PASSWORD=... docker compose --profile replicas up -d replica-1 replica-2
# With a camera beside it:     VIRTFACE_SOURCE=rtsp://... docker compose --profile door up -d
# Without VIRTFACE_API_KEY, the first start makes a key and shows it once in `docker compose logs`.
name: virtface

x-service: &service
  build:
    context: .
    args:
      BUNDLED_PACK: ${BUNDLED_PACK:-yes}
      SFACE: ${SFACE:-yes}
      LIVENESS: ${LIVENESS:-yes}
  restart: unless-stopped
  stop_grace_period: 40s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *service
  profiles: [replicas]
  environment:
    VIRTFACE_API_KEY:
    VIRTFACE_MODEL:
    VIRTFACE_DATABASE_URL: postgresql://virtface@postgres/virtface
    # Kept out of the URL, where its punctuation would need escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:-}
  volumes: ["replica-data:/data"]
  networks: [default, database]
  depends_on:
    postgres: {condition: service_healthy}

services:
  virtface:
    <<: *service
    environment:
      VIRTFACE_API_KEY:
      VIRTFACE_MODEL:
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]

  # Create the gallery `staff` first. Events go to `docker compose logs door`, and to VIRTFACE_WEBHOOK if that is set.
  door:
    <<: *service
    profiles: [door]
    command: [watch, staff]
    environment:
      VIRTFACE_SOURCE:
      VIRTFACE_WEBHOOK:
      VIRTFACE_MODEL:
    volumes: ["data:/data"]
    healthcheck: {disable: true}
    depends_on:
      virtface: {condition: service_healthy}

  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8002:8000"]

  postgres:
    image: postgres:17
    profiles: [replicas]
    restart: unless-stopped
    environment:
      POSTGRES_USER: virtface
      # PostgreSQL refuses an empty one. Requiring it here would also stop the single container, which needs none.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      # Over TCP: the temporary server that sets up a new database answers on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=virtface]
      interval: 5s
      retries: 24

networks:
  database: {internal: true}

volumes:
  data:
  replica-data:
  postgres:
