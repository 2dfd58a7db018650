"""Every field of a pod's spec that Headrace reads, or knows that kube-scheduler ignores, as of Kubernetes 1.37.

A newer Kubernetes may keep a pod off a node for any other field, so a pod that has one is never bound by Headrace.
Left out on purpose: `restartPolicyRules` and `bindMountOptions`, which need a feature that the node declares, and
inline disks, which count against attach limits or exclude each other.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, inspect
from msgspec.structs import replace

from headrace.core.api.pod import Pod, PodSpec

# By name, the fields within a field. None where they do not matter.
Fields = dict[str, "Fields | None"]
NULL = Raw(b"null")


def _any(names: str) -> Fields:
    return dict.fromkeys(names.split())


_SECURITY = "seLinuxOptions windowsOptions runAsUser runAsGroup runAsNonRoot seccompProfile appArmorProfile"
_RESOURCES = _any("claims")
_CONTAINER: Fields = {
    **_any("image imagePullPolicy command args workingDir env envFrom stdin stdinOnce tty resizePolicy volumeDevices"),
    **_any("livenessProbe readinessProbe startupProbe terminationMessagePath terminationMessagePolicy"),
    "ports": _any("name"),
    "resources": _RESOURCES,
    "lifecycle": _any("postStart preStop stopSignal"),
    "volumeMounts": _any("name mountPath readOnly recursiveReadOnly subPath subPathExpr mountPropagation"),
    "securityContext": _any(
        f"{_SECURITY} capabilities privileged readOnlyRootFilesystem allowPrivilegeEscalation procMount"
    ),
}
_HARMLESS: Fields = {
    **_any("activeDeadlineSeconds ephemeralContainers evictionResponders imagePullSecrets readinessGates"),
    **_any("serviceAccount serviceAccountName automountServiceAccountToken enableServiceLinks os runtimeClassName"),
    **_any("dnsConfig dnsPolicy hostAliases hostname hostnameOverride setHostnameAsFQDN subdomain"),
    **_any("hostIPC hostPID shareProcessNamespace schedulingGroup workloadRef"),
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    "resources": _RESOURCES,
    "securityContext": _any(f"{_SECURITY} fsGroup fsGroupChangePolicy sysctls seLinuxChangePolicy")
    | _any("supplementalGroups supplementalGroupsPolicy"),
    "volumes": {
        **_any("configMap secret projected downwardAPI hostPath image csi nfs cephfs glusterfs fc flexVolume gitRepo"),
        "emptyDir": _any("medium sizeLimit mode"),
        "persistentVolumeClaim": _any("readOnly"),
        "ephemeral": None,
    },
}


def _with_read(harmless: Fields, read: inspect.Type) -> Fields | None:
    if isinstance(read, inspect.UnionType):
        return _with_read(harmless, read.types[0])
    if isinstance(read, inspect.VarTupleType):
        return _with_read(harmless, read.item_type)
    if not isinstance(read, inspect.StructType):
        return None
    within = ((field, harmless.get(field.encode_name, {})) for field in read.fields if "/" not in field.encode_name)
    return harmless | {field.encode_name: _with_read(own, field.type) for field, own in within if own is not None}


KNOWN = _with_read(_HARMLESS, inspect.type_info(PodSpec)) or {}


def strict_struct(fields: Fields, **decoded: tuple[Any, Any]) -> Any:
    """A type that refuses an unknown field at any depth, and decodes no values. `decoded` are types with defaults."""
    declared: list[Any] = []
    for name, within in fields.items():
        if name in decoded or within is None:
            declared.append((name, *decoded.get(name, (Raw, NULL))))
        else:
            inner = strict_struct(within)
            declared.append((name, inner | tuple[inner, ...] | None, None))  # type: ignore[valid-type]
    return msgspec.defstruct("Known", declared, forbid_unknown_fields=True, gc=False)


_check = msgspec.json.Decoder(msgspec.defstruct("Pod", [("spec", strict_struct(KNOWN) | None, None)])).decode


def with_unknown_fields(pod: Pod, raw: bytes | memoryview | Raw) -> Pod:
    """`raw` is the JSON that the pod was read from."""
    try:
        _check(raw)
    except msgspec.ValidationError:
        unknown = unknown_fields(msgspec.json.decode(raw).get("spec"))
        return replace(pod, spec=replace(pod.spec, unknown_fields=unknown))
    return pod


def unknown_fields(spec: object) -> tuple[str, ...]:
    """Paths such as `containers.restartPolicyRules`. They hold no values, nor any key of a user's own map."""
    return tuple(sorted(set(_unknown(spec, KNOWN, ""))))


def _unknown(value: object, known: Fields, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _unknown(each, known, path)
    for name, child in value.items() if isinstance(value, dict) else ():
        if name not in known and child is not None:
            yield f"{path}{name}"
        elif within := known.get(name):
            yield from _unknown(child, within, f"{path}{name}.")
