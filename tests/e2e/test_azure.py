"""`headrace run --provider azure` as a process, with Kafka, a real control plane and the ARM stand-in."""

import asyncio
import copy
import json
import time
import uuid

from headrace.core.api.labels import ZONE
from headrace.core.base.times import DAY_MS, MINUTE_MS, format_time
from headrace.providers.azure.vm import CLAIM_TAG, TOKEN_TAG
from headrace.streams.log.protocol import open_log
from headrace.streams.log.records import DEAD_LETTERS, read
from headrace.streams.log.topics import Topic
from testbed.services.cluster import CRDS
from tests.providers.azure import region
from tests.providers.azure.arm import ArmStandIn
from tests.providers.azure.arm_state import BILLING, Failure
from tests.providers.azure.guests import guests
from tests.providers.azure.harness import condition

CLASS = "/apis/karpenter.azure.com/v1beta1/aksnodeclasses/default"
CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
NEW_IMAGE = "202602.01.0"
EXPIRED_TOKEN = {"KUBELET_BOOTSTRAP_TOKEN": "former.0123456789abcdef"}
MANIFESTS = """
apiVersion: karpenter.azure.com/v1beta1
kind: AKSNodeClass
metadata: {name: default}
spec: {osDiskSizeGB: 30}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  disruption: {consolidateAfter: Never, budgets: [{nodes: 100%}]}
  template:
    spec:
      nodeClassRef: {group: karpenter.azure.com, kind: AKSNodeClass, name: default}
      requirements:
        - {key: karpenter.azure.com/sku-series, operator: In, values: [Ds_v3]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
"""


def deployment(name, replicas, **pod_spec):
    container = {"name": name, "image": name, "resources": {"requests": {"cpu": "1500m"}}}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **pod_spec}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def time_from_now(offset_ms):
    return format_time(int(time.time() * 1000) + offset_ms)


def running_on(cluster, arm, app):
    """The VM of each running pod."""
    pods = cluster.items(f"/api/v1/namespaces/default/pods?labelSelector=app%3D{app}")
    running = [
        pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
    ]
    return [vm for pod in running if (vm := arm.vms.get(pod["spec"]["nodeName"]))]


def image_versions(arm):
    images = [vm["properties"]["storageProfile"]["imageReference"] for vm in list(arm.vms.values())]
    return {image["communityGalleryImageId"].rpartition("/")[2] for image in images}


def scale_up_across_zones_and_a_crash(cluster, arm, headrace):
    spread = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    arm.held.add("create")
    cluster.apply(MANIFESTS, deployment("web", 3, topologySpreadConstraints=[spread]))
    headrace.wait_until(lambda: arm.created, "the first VM", interval=0.001)
    headrace.kill()
    assert arm.extensions == {}
    arm.held.clear()
    headrace.start()

    headrace.wait_until(lambda: len(running_on(cluster, arm, "web")) == 3, "three running pods")
    headrace.wait_until(lambda: all(BILLING in arm.extensions.get(name, ()) for name in arm.created), "extensions")
    assert sorted(vm["zones"][0] for vm in running_on(cluster, arm, "web")) == ["1", "2", "3"]
    assert sorted(arm.created) == sorted(f"aks-{claim['metadata']['name']}" for claim in cluster.items(CLAIMS))
    assert len(arm.created) == 3


def survive_a_zonal_failure(cluster, arm, headrace):
    # The message quotes the token, as an error about the request might.
    arm.failures.append(Failure("ZonalAllocationFailed", f"No room for {region.BOOTSTRAP_TOKEN}", zone="2"))
    wish = {"weight": 1, "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["eastus-2"]}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}
    cluster.apply(deployment("batch", 1, affinity=affinity))

    (vm,) = headrace.wait_until(lambda: running_on(cluster, arm, "batch"), "the pod to run elsewhere")
    assert vm["zones"] in (["1"], ["3"])
    assert len(arm.created) == 5
    headrace.wait_until(lambda: len(arm.vms) == len(arm.nics) == 4, "the failed VM to go")
    assert "AsyncProvisioningError" in {event["reason"] for event in cluster.items("/api/v1/events")}
    arm.failures.clear()
    # With one zone out for an hour, the spread would leave a pod nowhere to go in the upgrade.
    cluster.apply(deployment("web", 0))


def hold_a_new_image_until_kubernetes_is_upgraded(cluster, arm, headrace):
    key = "aksManagedNodeOSUpgradeSchedule"
    window = {f"{key}-start": time_from_now(DAY_MS), f"{key}-end": time_from_now(2 * DAY_MS)}
    metadata = {"name": "upcoming-maintenance-window", "namespace": "kube-system"}
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": window})
    before = set(arm.vms)
    arm.publish_image(NEW_IMAGE)
    # A restart stands for the three days that a gallery's answer is kept.
    assert headrace.stop() == 0
    leak_a_vm_and_a_nic(arm)
    headrace.start()
    headrace.wait_until(lambda: condition(cluster.get(CLASS), "ImagesReady")["reason"] == "WaitingForMaintenanceWindow")
    assert NEW_IMAGE not in json.dumps(cluster.get(CLASS)["status"])
    assert set(arm.vms) - {"aks-leaked"} == before

    # The API server cannot be upgraded here, so the class and the nodes are put one version behind it.
    for name in before:
        cluster.call("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"nodeInfo": {"kubeletVersion": "v1.33.0"}}})
    cluster.call("PATCH", f"{CLASS}/status", {"status": {"kubernetesVersion": "1.33.0"}})
    # Tags cause no drift, and an edit saves waiting a minute for the class to be resolved again.
    cluster.call("PATCH", CLASS, {"spec": {"tags": {"team": "shop"}}})
    headrace.wait_until(lambda: image_versions(arm) == {NEW_IMAGE} and running_on(cluster, arm, "batch"), "new nodes")


def leak_a_vm_and_a_nic(arm):
    """Copies of a real node's, under names that no claim has."""
    name = next(iter(arm.vms))
    arm.nics["aks-stray"] = {
        "name": "aks-stray",
        "tags": arm.nics[name]["tags"] | {CLAIM_TAG: "stray"},
        "properties": {},
    }
    arm.nics["aks-leaked"], vm = copy.deepcopy((arm.nics[name], arm.vms[name]))
    arm.nics["aks-leaked"]["name"] = vm["name"] = "aks-leaked"
    vm["tags"] |= {CLAIM_TAG: "leaked", TOKEN_TAG: "forgotten"}
    vm["properties"] |= {"provisioningState": "Updating", "timeCreated": time_from_now(-10 * MINUTE_MS)}
    arm.vms["aks-leaked"] = vm


def replace_an_unready_node(cluster, arm, headrace):
    (broken,) = running_on(cluster, arm, "batch")
    unready = {"type": "Ready", "status": "False", "reason": "Broken"}
    unready["lastTransitionTime"] = time_from_now(-10 * MINUTE_MS)
    cluster.call("PATCH", f"/api/v1/nodes/{broken['name']}/status", {"status": {"conditions": [unready]}})

    headrace.wait_until(lambda: broken["name"] not in arm.vms and running_on(cluster, arm, "batch"), "a replacement")


async def everything_in_the_log(place):
    async with open_log(**place) as log:
        assert [stored.value.cause async for stored in read(log, DEAD_LETTERS)] == []
        return repr([entry.value for topic in Topic async for entry in log.read(topic)])


def test_a_pool_on_azure_from_first_node_to_deletion(kafka, cluster, start_headrace, tmp_path):
    place = {"broker": kafka.url, "cluster_name": uuid.uuid4().hex}
    flags = ["--broker", kafka.url, "--cluster-name", place["cluster_name"], "--kubeconfig", cluster.kubeconfig]
    flags += ["--feature-gates", "NodeRepair=true", "--log-level", "debug", "--disable-leader-election"]
    cluster.apply(CRDS)
    cluster.apply(region.token_secret())
    with ArmStandIn(tmp_path) as arm, guests(arm, cluster.kubeconfig):
        headrace = start_headrace("run", "--provider", "azure", *flags, env=arm.environment | EXPIRED_TOKEN)
        scale_up_across_zones_and_a_crash(cluster, arm, headrace)
        survive_a_zonal_failure(cluster, arm, headrace)
        hold_a_new_image_until_kubernetes_is_upgraded(cluster, arm, headrace)
        replace_an_unready_node(cluster, arm, headrace)

        cluster.kubectl("delete", "nodepool/general", "aksnodeclass/default", "--wait=false")
        headrace.wait_until(lambda: cluster.get(CLASS) is None, "the class to be finalized")
        assert (arm.vms, arm.nics, cluster.items(CLAIMS)) == ({}, {}, [])
        assert headrace.stop() == 0

    assert arm.violations == []
    assert "Traceback" not in headrace.output()
    log, events = asyncio.run(everything_in_the_log(place)), json.dumps(cluster.items("/api/v1/events"))
    assert "No room for [redacted]" in log
    for secret in (region.BOOTSTRAP_TOKEN, *(data[100:200] for data in arm.custom_data.values())):
        assert secret not in headrace.output() + log + events
