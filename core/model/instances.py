"""What a cloud reports about its machines."""

from typing import Literal

from headrace.core.base.quantity import Resources
from headrace.core.base.stored import Strict


class Instance(Strict, frozen=True, kw_only=True, omit_defaults=True):
    provider_id: str
    # The token of the attempt that launched it.
    token: str = ""
    # Set where the cloud ties the machine to one claim, by name or by tag.
    claim: str = ""
    # The `kube-system` UID of the cluster that it is tagged with. Karpenter and 0.1.0 set no such tag.
    cluster_uid: str = ""
    # What a person can run to end it. A listing gives it where the instance lacks this cluster's UID.
    end_command: str = ""
    launched_ms: int = 0
    terminating: bool = False
    # The rest is needed from a launch, and may be left out of a listing.
    image_id: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    capacity: Resources = {}
    allocatable: Resources = {}
    # Dollars an hour really paid, where known.
    price: float | None = None


class LaunchFailure(Strict, frozen=True, omit_defaults=True):
    """Why an attempt gave fewer instances than it has claims.

    `capacity` and `class-not-ready` delete the claims left over, so that their pods are planned again. The second
    counts as `refused` while the class still shows Ready.
    `refused` means that no more instances will ever come of the token, so the retry gets a new one.
    `unknown` means that some may, so the retry keeps the token.
    """

    kind: Literal["capacity", "class-not-ready", "refused", "unknown"]
    # For the Launched condition.
    reason: str = "LaunchFailed"
    message: str = ""


class Inspection(Strict, frozen=True, kw_only=True, omit_defaults=True):
    """The provider's view of one launched claim."""

    claim: str
    # The provider's drift reason, or empty.
    drift: str = ""
    # For both claim and node. None removes the label.
    labels: dict[str, str | None] = {}
    # For the claim.
    annotations: dict[str, str] = {}
