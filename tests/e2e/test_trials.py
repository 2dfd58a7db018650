"""`headrace doctor --launch` as a process, with a real control plane and both clouds' stand-ins."""

import json
import signal

from testbed.services.cluster import CRDS
from testbed.services.kubelets import kubelets_for
from tests.e2e.test_azure import MANIFESTS
from tests.providers.aws import guests as aws_guests
from tests.providers.aws.builders import CLUSTER, class_manifest
from tests.providers.aws.fixtures import aws
from tests.providers.azure import region
from tests.providers.azure.arm import ArmStandIn
from tests.providers.azure.guests import guests

__all__ = ["aws"]


def test_a_trial_passes_on_both_clouds_and_leaves_nothing(aws, cluster, run_headrace, start_headrace, tmp_path):
    cluster.apply(CRDS)
    cluster.apply(class_manifest(), region.token_secret(), MANIFESTS)
    doctor = ["doctor", "--launch", "--cluster-name", CLUSTER, "--kubeconfig", cluster.kubeconfig, "--provider"]

    with kubelets_for(lambda: aws.between_requests(aws_guests.machines), cluster.kubeconfig):
        done = run_headrace(*doctor, "aws", input="y\n")
    assert "is as predicted" in done.stdout and "Pay for 1 node" in done.stderr
    assert len(aws.cloud.template_of) == 1 and aws.cloud.running() == cluster.items("/api/v1/nodes") == []

    with ArmStandIn(tmp_path) as arm:
        assert "not agreed to" in run_headrace(*doctor, "azure", input="", env=arm.environment, status=1).stdout
        assert arm.created == []

        with guests(arm, cluster.kubeconfig):
            report = json.loads(run_headrace(*doctor, "azure", "--yes", "-o", "json", env=arm.environment).stdout)
        assert (report["checks"][-1]["name"], report["checks"][-1]["status"]) == ("launch", "ok")
        assert report["launches"][0]["predicted"]["labels"]["karpenter.azure.com/sku-series"] == "Ds_v3"

        process = start_headrace(*doctor, "azure", "--yes", env=arm.environment)
        process.wait_until(lambda: len(arm.created) == 2, "another VM")
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            process.signal(each)
        assert process.wait() == 1 and "was interrupted" in process.output()
    assert (arm.vms, arm.nics, arm.violations, cluster.items("/api/v1/nodes")) == ({}, {}, [], [])
