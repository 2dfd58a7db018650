# Kafka and one worker with simulated nodes, for a trial against a local cluster such as kind's:
#   KUBECONFIG=~/.kube/config USER_ID=$(id -u) docker compose -f deploy/compose.yaml up --build
# The worker uses the host's network, where such a cluster's API server listens on 127.0.0.1.
name: headrace
services:
  kafka:
    # Its defaults are a single broker that advertises localhost:9092.
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9092:9092"]
  headrace:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [run, --provider=simulated, --broker=kafka://127.0.0.1:9092, --kubeconfig=/etc/kubeconfig]
    depends_on: [kafka]
    network_mode: host
    # Only its owner may read a kubeconfig.
    user: ${USER_ID:?Set USER_ID to the output of id -u}
    environment: {XDG_STATE_HOME: /tmp}
    volumes: ["${KUBECONFIG:?Set KUBECONFIG to one file}:/etc/kubeconfig:ro"]
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 45s
