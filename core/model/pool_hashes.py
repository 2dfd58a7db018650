"""The hash of a pool's template, by which a claim shows which template it came from."""

import hashlib

import msgspec

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodePool
from headrace.core.base.times import parse_duration

# Hashes are compared only under one version, and each controller re-stamps claims of another version.
# So a version of our own lets Karpenter and Headrace take over each other's nodes with no drift.
HASH_VERSION = "headrace-1"


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]


def pool_hash(pool: NodePool) -> str:
    template, spec = pool.spec.template, pool.spec.template.spec
    reference = spec.node_class_ref
    return digest(
        (
            template.metadata.labels,
            template.metadata.annotations,
            [sorted((t.key, t.value, t.effect) for t in taints) for taints in (spec.taints, spec.startup_taints)],
            (reference.group, reference.kind, reference.name),
            parse_duration(spec.expire_after),
            parse_duration(spec.termination_grace_period) or 0,
        )
    )


def pool_hash_annotations(pool: NodePool) -> dict[str, str]:
    return {names.POOL_HASH: pool_hash(pool), names.POOL_HASH_VERSION: HASH_VERSION}
