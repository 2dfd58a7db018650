"""Ways to look at a simulation, and to stand between Headrace and its world."""

from headrace.core.api import labels as names


def condition(item, condition_type):
    return next((c for c in item.get("status", {}).get("conditions", ()) if c["type"] == condition_type), {})


def events(sim, reason):
    return [event for event in sim.objects("Event") if event["reason"] == reason]


def reasons(sim, decision_type):
    return [decision.reason for decision in sim.decisions if decision.type == decision_type]


def is_held(node):
    return bool(node["spec"].get("unschedulable")) and names.HELD_UNTIL in node["metadata"].get("annotations", {})


def is_open(node):
    return not node["spec"].get("unschedulable") and names.HELD_UNTIL not in node["metadata"].get("annotations", {})


def name_of(item):
    return item["metadata"]["name"]


def all_run(sim):
    return sim.world.pods and all(pod.get("status", {}).get("phase") == "Running" for pod in sim.world.pods)


def settle(sim):
    sim.run_until(lambda: all_run(sim), within="30m", every="5s")
    sim.run_for("15s")


def intercepting(**methods):
    """For `wrap_api` or `wrap_cloud`. Each method gets the real one, then the call's arguments."""

    class Wrapper:
        def __init__(self, inner):
            self._inner = inner

        def __getattr__(self, name):
            real = getattr(self._inner, name)
            if name not in methods:
                return real
            return lambda *args, **kwargs: methods[name](real, *args, **kwargs)

    return Wrapper


def never_initialize(sim):
    """Nodes boot with a taint that nothing lifts. Returns a call that spares later nodes."""

    def taint(old, new):
        if old is None:
            new["spec"]["taints"].append({"key": "readiness.k8s.io/cni", "effect": "NoSchedule"})

    listeners = sim.world.store.listeners["Node"]
    listeners.insert(0, taint)
    return lambda: listeners.remove(taint)
