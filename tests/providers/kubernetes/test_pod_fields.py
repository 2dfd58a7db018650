"""Headrace binds a pod only if it knows every field of its spec."""

import json

import pytest

from headrace.core.scheduler.binding import is_steerable
from headrace.core.state.cluster import Cluster
from headrace.providers.kubernetes.pod_fields import KNOWN
from headrace.providers.kubernetes.reporters import PodReporter
from headrace.tools.manifests import parse_manifests
from testbed.manifests import deployment

APP = {"name": "app", "image": "pause"}
FAMILIAR = {
    "containers": [APP | {"env": [{"name": "A", "value": "b"}], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}],
    "volumes": [{"name": "v", "configMap": {"name": "settings"}}],
    "nodeSelector": {"example.com/any-key": "any"},
    "hostNetwork": True,
}
SPECS = [
    ({}, True),
    ({"fromTheFuture": {"secret": "value"}}, False),
    ({"affinity": {"rackAffinity": {}}}, False),
    ({"tolerations": [{"operator": "Exists", "expression": "true"}]}, False),
    ({"initContainers": [APP | {"name": "init", "restartPolicyRules": [{"action": "RestartAllContainers"}]}]}, False),
    ({"volumes": [{"name": "v", "awsElasticBlockStore": {"volumeID": "vol-1"}}]}, False),
    ({"hostUsers": False}, False),
]
INLINE_DISKS = (
    "awsElasticBlockStore azureDisk azureFile cinder gcePersistentDisk iscsi photonPersistentDisk portworxVolume "
    "quobyte rbd scaleIO storageos vsphereVolume flocker"
)


@pytest.mark.parametrize(("more", "steered"), SPECS)
def test_a_watched_pod_is_steered_only_if_every_field_is_known(more, steered):
    reporter = PodReporter()
    for name, spec in (("first", FAMILIAR | {"priority": 0}), ("second", FAMILIAR | more)):
        body = {"metadata": {"name": name, "namespace": "default", "uid": name}, "spec": spec, "status": {}}
        seen = reporter.seen(json.dumps(body).encode())
    assert (seen.pod_class is None or is_steerable(Cluster(), seen.pod_class)) == steered
    assert "secret" not in repr(seen)


@pytest.mark.parametrize(("more", "steered"), SPECS)
def test_so_is_a_pod_in_a_file(more, steered):
    bare = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": FAMILIAR | more}
    for body in (bare, deployment("web", 1, pod=FAMILIAR | more)):
        cluster = Cluster()
        cluster.add_all(parse_manifests(json.dumps(body), complete=False).objects)
        assert [is_steerable(cluster, each) for each in cluster.classes.values()] == [steered], body["kind"]


def test_the_fields_of_a_real_api_server_are_known_or_left_out_on_purpose(start_cluster):
    schemas = start_cluster(controllers=False).get("/openapi/v3/api/v1")["components"]["schemas"]

    def unknown(schema, known, path):
        schema = schema.get("items", schema)
        name = schema.get("allOf", [schema])[0].get("$ref", "").rpartition("/")[2]
        for field, inner in schemas.get(name, schema).get("properties", {}).items():
            if field not in known:
                yield f"{path}{field}"
            elif known[field]:
                yield from unknown(inner, known[field], f"{path}{field}.")

    assert set(unknown(schemas["io.k8s.api.core.v1.PodSpec"], KNOWN, "")) == {
        "containers.restartPolicyRules",
        "initContainers.restartPolicyRules",
        *(f"volumes.{name}" for name in INLINE_DISKS.split()),
    }
