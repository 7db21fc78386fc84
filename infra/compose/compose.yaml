# The relay and the gateway belong to different operators: whoever sees both can link callers to calls.
# So they share no network, volume or key here, and each operator runs one profile on a host of their own:
#   docker compose --profile relay up      docker compose --profile gateway up
name: tacet

x-tacet: &tacet
  build: { context: ../.., dockerfile: infra/Dockerfile }
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 768m
  stop_grace_period: 45s

services:
  relay:
    <<: *tacet
    profiles: [relay]
    command: [relay, --config, /etc/tacet/relay.yaml]
    environment: { UV_THREADPOOL_SIZE: 64 }
    volumes: ["./relay:/etc/tacet:ro"]
    ports: ["443:8443"]
    networks: [relay]

  gateway:
    <<: *tacet
    profiles: [gateway]
    command: [gateway, --config, /etc/tacet/gateway.yaml]
    volumes: ["./gateway:/etc/tacet:ro", "gateway:/var/lib/tacet"]
    ports: ["443:8443"]
    networks: [gateway, state, agents]
    depends_on:
      redis: { condition: service_healthy }

  redis:
    image: redis:7.4
    profiles: [gateway]
    restart: unless-stopped
    command: [--appendonly, "yes", --appendfsync, always, --maxmemory, 1gb, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    networks: [state]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s

  # Your A2A agent, listening on port 9000. It has no published port: the gateway is the only way in.
  agent:
    image: ${AGENT_IMAGE:-my-agent}
    profiles: [gateway]
    restart: unless-stopped
    networks: [agents]

networks:
  relay:
  gateway:
  agents:
  state: { internal: true }

volumes:
  gateway:
  redis:
