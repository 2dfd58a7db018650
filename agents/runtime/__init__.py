"""What runs the agents: leadership, epochs, time, settings and the fallback from Kafka."""
