"""Real Kafka and Kubernetes servers on loopback, with no Docker and no root."""
