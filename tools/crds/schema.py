"""Structural OpenAPI schemas, as an API server wants them, from msgspec types."""

from typing import Any

import msgspec
from msgspec import inspect

from headrace.core.api.meta import Condition, Json, ObjectMeta
from headrace.tools.manifests.shapes import is_quantity

_QUANTITY = {
    "anyOf": [{"type": "integer"}, {"type": "string"}],
    "pattern": r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
    "x-kubernetes-int-or-string": True,
}


def schema_of(kind: inspect.Type) -> Json:
    match kind:
        case inspect.Metadata():
            return merge(schema_of(kind.type), kind.extra_json_schema or {})
        case inspect.UnionType() if is_quantity(kind):
            return dict(_QUANTITY)
        case inspect.UnionType():
            member, *text = (each for each in kind.types if not isinstance(each, inspect.NoneType))
            if text:
                bounds = {key: value for key, value in schema_of(member).items() if key in ("minimum", "maximum")}
                return {key: value for key, value in _QUANTITY.items() if key != "pattern"} | bounds
            return schema_of(member)
        case inspect.DictType(value_type=inspect.AnyType()):
            return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        case inspect.FloatType():
            return {"type": "number"}
        case inspect.StructType():
            return {"type": "object"} if kind.cls is ObjectMeta else _struct(kind)
        case inspect.DictType():
            values = schema_of(kind.value_type)
            return _given("object", additionalProperties=values, maxProperties=kind.max_length)
        case inspect.VarTupleType():
            schema = _given(
                "array", items=schema_of(kind.item_type), minItems=kind.min_length, maxItems=kind.max_length
            )
            if isinstance(kind.item_type, inspect.StructType) and kind.item_type.cls is Condition:
                schema |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
            return schema
        case inspect.LiteralType():
            return {"type": "string", "enum": list(kind.values)}
        case inspect.StrType():
            return _given("string", pattern=kind.pattern, minLength=kind.min_length, maxLength=kind.max_length)
        case inspect.IntType():
            return _given("integer", format="int64", minimum=kind.ge, maximum=kind.le)
        case inspect.BoolType():
            return {"type": "boolean"}
    raise TypeError(f"a CRD cannot describe {kind}")


def merge(schema: Json, extra: Json) -> Json:
    """Mappings merge and lists join, so that rules from two places both hold."""
    merged = dict(schema)
    for key, value in extra.items():
        if isinstance(value, dict):
            value = merge(merged.get(key, {}), value)
        elif isinstance(value, list):
            value = [*merged.get(key, []), *value]
        merged[key] = value
    return merged


def _struct(kind: inspect.StructType) -> Json:
    properties = {}
    for field in kind.fields:
        schema = properties[field.encode_name] = schema_of(field.type)
        if field.encode_name.endswith("Time") and schema.get("type") == "string":
            schema["format"] = "date-time"
        if field.encode_name != "status" and (default := _default(field.default)):
            schema["default"] = default
    required = [field.encode_name for field in kind.fields if field.required and field.encode_name != "metadata"]
    return _given("object", properties=properties, required=required or None)


def _default(value: Any) -> Any:
    """Empty values mean "absent" in the types, so they are no defaults for the API server."""
    if isinstance(value, msgspec.Struct):
        fields = {field.encode_name: _default(getattr(value, field.name)) for field in msgspec.structs.fields(value)}
        return {name: each for name, each in fields.items() if each}
    if isinstance(value, tuple):
        return [_default(each) for each in value]
    return None if value is msgspec.NODEFAULT else value


def _given(type_name: str, **keywords: Any) -> Json:
    return {"type": type_name} | {name: value for name, value in keywords.items() if value is not None}
