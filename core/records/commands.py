"""Effects, as data. Each is safe to repeat, and does nothing once its preconditions no longer hold."""

from typing import Any

from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import Condition, Json, ObjectRef, OwnerReference, Taint
from headrace.core.base.stored import Strict


class _Command(Strict, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Precondition(Strict, frozen=True, kw_only=True, omit_defaults=True):
    """What the live object must look like. None stands for an absent label or annotation."""

    labels: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {}
    unschedulable: bool | None = None


class Edit(_Command, frozen=True, kw_only=True, tag="Edit"):
    """Change an object's metadata and spec in one patch, and then its status in another.

    A missing object, another UID or an unmet precondition makes it do nothing, which is no failure.
    """

    ref: ObjectRef
    when: Precondition = Precondition()
    # None removes the key.
    labels: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {}
    # Not added to an object that is being deleted, which the API server would refuse.
    add_finalizers: tuple[str, ...] = ()
    remove_finalizers: tuple[str, ...] = ()
    add_owner: OwnerReference | None = None
    # Taints are matched by key and effect.
    add_taints: tuple[Taint, ...] = ()
    remove_taints: tuple[Taint, ...] = ()
    # Merge patches.
    spec: Json = {}
    status: Json = {}
    # Set by type, beside the others. A condition whose status stays keeps its transition time.
    conditions: tuple[Condition, ...] = ()
    remove_conditions: tuple[str, ...] = ()


class Create(_Command, frozen=True, kw_only=True, tag="Create"):
    """An object of that name that already exists is success."""

    ref: ObjectRef
    body: dict[str, Any]


class Delete(_Command, frozen=True, kw_only=True, tag="Delete"):
    ref: ObjectRef
    grace_seconds: int | None = None


class Evict(_Command, frozen=True, kw_only=True, tag="Evict"):
    """Through the Eviction API. 404 and 409 are success."""

    ref: ObjectRef
    # A pod that must still be ready, since the watch may not have shown its failure yet. If it is not, this fails.
    while_ready: ObjectRef | None = None


class Bind(_Command, frozen=True, kw_only=True, tag="Bind"):
    """Bind pods by UID, in order and many at a time, if the live node is still cordoned and annotated as held.

    Always answered by BindFinished.
    """

    ref: ObjectRef
    pods: tuple[ObjectRef, ...]


class ReadNode(_Command, frozen=True, kw_only=True, tag="ReadNode"):
    """Read a node and its pods from the API server. Answered by NodeRead."""

    ref: ObjectRef


class EmitEvent(_Command, frozen=True, kw_only=True, tag="EmitEvent"):
    """A Kubernetes event from source `karpenter`. Best effort: it never delays another command, and has no answer."""

    ref: ObjectRef
    reason: str
    message: str
    warning: bool = False
    # Becomes the event's `headrace.dev/decision` annotation.
    decision: str = ""


class Launch(_Command, frozen=True, kw_only=True, tag="Launch"):
    """Launch one instance for each of some claims that differ only in name and requests. Answered by LaunchFinished."""

    token: str
    claims: tuple[NodeClaim, ...]
    # The token may have reached the cloud already, so look for its instances first.
    resumed: bool = False
    # The tokens of the claims' earlier attempts, which were refused.
    replaces: tuple[str, ...] = ()


class Terminate(_Command, frozen=True, kw_only=True, tag="Terminate"):
    """Answered by InstanceGone once it is."""

    provider_id: str


class ResolveClass(_Command, frozen=True, kw_only=True, tag="ResolveClass"):
    """Resolve a node class, and write its status and finalizer. Answered by ClassResolved."""

    ref: ObjectRef
    # The digest of the catalog that the fold holds, so that an unchanged one is not sent again.
    catalog_digest: str = ""
    # Some claim refers to the class, so it cannot be finalized yet.
    in_use: bool = False


class Inspect(_Command, frozen=True, kw_only=True, tag="Inspect"):
    """Ask the provider about launched claims of one class. Answered by Inspected."""

    ref: ObjectRef
    claims: tuple[NodeClaim, ...]


class Balance(_Command, frozen=True, kw_only=True, tag="Balance"):
    """Have an instance join or leave the load balancers that its class names. Answered by Balanced."""

    ref: ObjectRef
    provider_id: str
    join: bool


class ListInstances(_Command, frozen=True, kw_only=True, tag="ListInstances"):
    """Answered by InstancesListed."""


KubeCommand = Edit | Create | Delete | Evict | Bind | ReadNode | EmitEvent
CloudCommand = Launch | Terminate | ResolveClass | Inspect | Balance | ListInstances
Command = KubeCommand | CloudCommand


class Order(Strict, frozen=True):
    """A command on its way to an executor. A failure is answered by CommandFailed with the same key."""

    key: str
    epoch: int
    expires_ms: int
    command: Command

    @property
    def subject(self) -> str:
        """Orders with one subject run in order; any others may run side by side."""
        command = self.command
        if isinstance(command, Edit | Create | Delete | Evict | Bind | ResolveClass):
            return f"{command.ref.kind}/{command.ref.key}"
        return f"balance/{command.provider_id}" if isinstance(command, Balance) else self.key
