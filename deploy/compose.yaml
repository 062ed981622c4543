# One host: TRANSOM_API_KEYS=... docker compose -f deploy/compose.yaml up
name: transom

services:
  transom:
    image: transom:0.1.0
    build: ..
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:8001:8001
    environment:
      TRANSOM_API_KEYS: ${TRANSOM_API_KEYS:?set it to one or more keys, separated by commas}
      TRANSOM_GRPC_PORT: "8001"
      TRANSOM_STORE: /var/lib/transom
    volumes:
      - store:/var/lib/transom
      # Large models' weights are mapped from here, since /tmp is memory.
      - /var/tmp
    read_only: true
    # PoCL loads the kernels that it compiles from its cache here.
    tmpfs:
      - /tmp:exec,mode=1777
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 4g
    init: true
    restart: unless-stopped
    # The server drains for up to 30 s.
    stop_grace_period: 35s

volumes:
  store:
