"""The labels by which a manifest says how its pods behave. Each takes a duration or `Never`."""

PREFIX = "simulated.headrace.dev/"

# How long the pod takes to be ready, to stop, and to finish its work.
START_AFTER = f"{PREFIX}start-after"
STOP_AFTER = f"{PREFIX}stop-after"
RUN_FOR = f"{PREFIX}run-for"
# How long its new volumes take to be made.
PROVISION_AFTER = f"{PREFIX}provision-after"

LABELS = (START_AFTER, STOP_AFTER, RUN_FOR, PROVISION_AFTER)
