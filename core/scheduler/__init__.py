"""A model of kube-scheduler's default profile, over a cluster's Node objects and bound pods.

It scores every feasible node, where the real one samples above 100 nodes. It knows no images, preemption or devices.
"""

from headrace.core.scheduler.model import Scheduler

__all__ = ["Scheduler"]
