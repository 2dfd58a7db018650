"""Topics, records, the embedded log, checkpoints, replay and taps."""
