"""`headrace run --provider aws` as a process, with Kafka, a real control plane and moto behind the stand-in."""

import asyncio
import threading
from collections import Counter

from headrace.core.api import labels as names
from headrace.providers.aws.api import from_tags
from headrace.streams.log.protocol import open_log
from headrace.streams.log.records import DEAD_LETTERS, JOURNAL, read
from testbed.services.cluster import CRDS
from testbed.services.kubelets import kubelets_for
from tests.providers.aws import guests
from tests.providers.aws.builders import CLUSTER, class_manifest
from tests.providers.aws.fixtures import aws

__all__ = ["aws"]

CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
SECRET = "hunter2-in-user-data"
OWN_TAGS = {"eks:eks-cluster-name": CLUSTER, names.NODE_POOL: "general", "karpenter.k8s.aws/ec2nodeclass": "default"}
REPLICAS = 3
MANIFESTS = f"""
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {{name: general}}
spec:
  disruption: {{consolidateAfter: Never, budgets: [{{nodes: 100%}}]}}
  template:
    spec:
      nodeClassRef: {{group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}
      requirements:
        - {{key: karpenter.k8s.aws/instance-cpu, operator: In, values: ["2"]}}
        - {{key: karpenter.sh/capacity-type, operator: In, values: [spot]}}
        - {{key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: {REPLICAS}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec:
      containers: [{{name: web, image: web, resources: {{requests: {{cpu: 1500m, memory: 2Gi}}}}}}]
"""


class Story:
    def __init__(self, aws, cluster, headrace):
        self.aws, self.cloud, self.cluster, self.headrace = aws, aws.cloud, cluster, headrace

    def instances(self):
        return {each["InstanceId"]: each for each in self.aws.between_requests(lambda cloud: cloud.running())}

    def settle(self, what, condition=lambda instances: True):
        """Waits until each pod runs on an instance of its own, and claims and instances match one to one."""

        def is_settled():
            instances, pods = self.instances(), self.cluster.items("/api/v1/namespaces/default/pods")
            hosts = [pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"]
            claimed = [claim.get("status", {}).get("nodeName", "") for claim in self.cluster.items(CLAIMS)]
            is_whole = len(hosts) == REPLICAS and sorted(hosts) == sorted(instances) == sorted(claimed)
            return is_whole and condition(instances) and instances

        return self.headrace.wait_until(is_settled, what, interval=0.5)

    def scale_up_across_a_crash(self):
        """The process dies once EC2 has run the fleet, before the reply leaves."""
        launched, killed = threading.Event(), threading.Event()
        self.aws.after["CreateFleet"].append(lambda: (launched.set(), killed.wait(60)))
        self.cluster.apply(class_manifest(userData=f"echo {SECRET}"), MANIFESTS)
        self.headrace.wait_until(launched.is_set, "a fleet")
        self.headrace.kill()
        killed.set()
        assert not any(claim.get("status", {}).get("providerID") for claim in self.cluster.items(CLAIMS))
        self.headrace.start()
        instances = self.settle("the pods to run")
        assert len(self.cloud.template_of) == REPLICAS
        tokens = Counter(from_tags(each["Tags"])[names.LAUNCH_ATTEMPT] for each in instances.values())
        assert max(tokens.values()) > 1, "the launch was not batched"

    def replace_an_interrupted_node(self):
        doomed = min(self.instances())
        self.cloud.send_event("EC2 Spot Instance Interruption Warning", {"instance-id": doomed})
        self.settle("a replacement", lambda instances: doomed not in instances)
        assert len(self.cloud.template_of) == REPLICAS + 1
        assert self.cloud.queue_length() == 0
        assert "SpotInterrupted" in {event["reason"] for event in self.cluster.items("/api/v1/events")}

    def roll_to_a_new_image(self):
        self.cluster.apply(class_manifest(userData=f"echo {SECRET}", amiSelectorTerms=[{"alias": "al2023@v20990101"}]))

        def are_new(instances):
            return all("v20990101" in self.cloud.images[each["ImageId"]]["Name"] for each in instances.values())

        self.settle("nodes on the new image", are_new)
        assert "AMIDrift" in self.headrace.output()

    def delete_everything(self):
        self.cluster.kubectl("delete", "nodepool/general", "ec2nodeclass/default", "--wait=false")
        classes = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses"
        self.headrace.wait_until(lambda: not self.cluster.items(classes), "the class to go")
        assert (self.instances(), self.cloud.profile_paths()) == ({}, {})
        assert self.cloud.ec2.describe_launch_templates()["LaunchTemplates"] == []
        assert self.cluster.items("/api/v1/nodes") == []


async def check_log(broker):
    async with open_log(broker=broker, cluster_name=CLUSTER) as log:
        assert [stored.value.cause async for stored in read(log, DEAD_LETTERS)] == []
        assert not any([SECRET in repr(stored.value) async for stored in read(log, JOURNAL)])


def test_the_life_of_a_pool(aws, kafka, cluster, start_headrace):
    uid = cluster.kubectl("get", "namespace/kube-system", "-o=jsonpath={.metadata.uid}")
    leaked = aws.cloud.add_instance(OWN_TAGS | {"headrace.dev/cluster-uid": uid}).rpartition("/")[2]
    foreign = aws.cloud.add_instance(OWN_TAGS | {"eks:eks-cluster-name": "other"}).rpartition("/")[2]
    cluster.apply(CRDS)
    flags = ["--cluster-name", CLUSTER, "--broker", kafka.url, "--kubeconfig", cluster.kubeconfig]
    headrace = start_headrace(
        "run", "--provider=aws", "--disable-leader-election", *flags, env={"INTERRUPTION_QUEUE": CLUSTER}
    )
    story = Story(aws, cluster, headrace)

    def state_of(instance_id):
        reply = aws.between_requests(lambda cloud: cloud.ec2.describe_instances(InstanceIds=[instance_id]))
        return reply["Reservations"][0]["Instances"][0]["State"]["Name"]

    with kubelets_for(lambda: aws.between_requests(guests.machines), cluster.kubeconfig):
        story.scale_up_across_a_crash()
        story.replace_an_interrupted_node()
        story.roll_to_a_new_image()
        story.delete_everything()
    headrace.wait_until(lambda: state_of(leaked) == "terminated", "the leaked instance to be collected")
    assert state_of(foreign) == "running"
    assert headrace.stop() == 0
    assert "Traceback" not in headrace.output()
    asyncio.run(check_log(kafka.url))
