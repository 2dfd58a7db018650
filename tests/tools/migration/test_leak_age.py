from headrace.core.model.instances import Instance
from testbed.driver import simulation


def test_a_leaked_vm_on_azure_is_left_for_five_minutes(tmp_path):
    with simulation(tmp_path) as sim:
        launched_ms = sim.world.now_ms()
        ours = {
            "launched_ms": launched_ms,
            "cluster_uid": sim.world.store.objects["Namespace"]["kube-system"]["metadata"]["uid"],
        }
        leaked = {each: Instance(provider_id=each, **ours) for each in ("aws:///a/i-1", "azure:///vm")}

        async def list_instances():
            return list(leaked.values())

        async def terminate(provider_id):
            leaked.pop(provider_id, None)
            return True

        sim.world.cloud.list_instances, sim.world.cloud.terminate = list_instances, terminate
        sim.run_for("299s")
        assert list(leaked) == ["azure:///vm"]
        sim.run_until(lambda: not leaked, within="3m", every="10s")
