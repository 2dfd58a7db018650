"""The AWS provider's metrics, under Karpenter's names, in prometheus_client's default registry."""

from prometheus_client import Counter, Gauge, Histogram

_CLOUD, _QUEUE = "karpenter_cloudprovider", "karpenter_interruption"

REQUESTS = Counter("headrace_aws_requests", "Calls to AWS, by error code.", ["service", "action", "code"])
REQUEST_SECONDS = Histogram("headrace_aws_request_duration_seconds", "Time per call to AWS.", ["service", "action"])
RECEIVED = Counter(f"{_QUEUE}_received_messages", "Messages read from the queue.", ["message_type"])
DELETED = Counter(f"{_QUEUE}_deleted_messages", "Messages deleted from the queue.")
QUEUE_SECONDS = Histogram(f"{_QUEUE}_message_queue_duration_seconds", "Time from an event to reading it.")
UNHEALTHY = Counter(f"{_QUEUE}_instance_status_unhealthy", "Instances that failed a status check.", ["category"])
LAUNCH_FAILURES = Counter(
    f"{_CLOUD}_instance_launch_failures", "Errors that CreateFleet reported.", ["zone", "capacity_type", "reason"]
)
TERMINATION_FAILURES = Counter(f"{_CLOUD}_instance_termination_failures", "Failed terminations.", ["zone", "reason"])
BATCH_SECONDS = Histogram(f"{_CLOUD}_batcher_batch_time_seconds", "How long a batch was open.", ["batcher"])
BATCH_SIZE = Histogram(
    f"{_CLOUD}_batcher_batch_size", "Requests in a batch.", ["batcher"], buckets=(1, 2, 5, 10, 25, 50, 100, 250, 1000)
)
USER_DATA_BYTES = Gauge("karpenter_ec2nodeclasses_userdata_bytes", "Size of the last boot data.", ["nodeclass"])
