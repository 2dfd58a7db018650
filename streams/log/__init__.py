"""Topics and their records, on Kafka or in the embedded log."""
