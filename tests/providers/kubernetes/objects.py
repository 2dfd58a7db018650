from headrace.core.api.kinds import KINDS
from headrace.core.api.meta import ObjectRef

POD_SPEC = {"containers": [{"name": "main", "image": "app"}]}


def loose_crd(name):
    """A CRD that accepts anything, as one from a later version might."""
    kind = KINDS[name]
    group, version = kind.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": name, "plural": kind.plural},
            "versions": [
                {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
            ],
        },
    }


async def create(api, kind, name, namespace="", *, metadata=None, **fields):
    """Returns a reference with the new object's UID."""
    body = {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}}
    created = await api.create(ObjectRef(kind, name, namespace), body | fields)
    return ObjectRef(kind, name, namespace, created["metadata"]["uid"])


class Intercepted:
    """A ClusterApi with some methods replaced."""

    def __init__(self, api, **methods):
        self._api = api
        self.__dict__.update(methods)

    def __getattr__(self, name):
        return getattr(self._api, name)
