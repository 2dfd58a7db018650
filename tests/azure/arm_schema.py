"""Checks request bodies against the shapes that the SDKs were generated from, since they send dicts unchecked."""

import enum
import typing

from azure.mgmt.compute import models as compute_models
from azure.mgmt.compute import types as compute_types
from azure.mgmt.network import models as network_models
from azure.mgmt.network import types as network_types


def faults(body, type_name):
    in_compute = type_name.startswith("VirtualMachine")
    modules = (compute_types, compute_models) if in_compute else (network_types, network_models)
    return list(_faults(body, type_name, type_name, modules))


def _resolve(hint, modules):
    name = getattr(hint, "__forward_arg__", hint)
    return next(getattr(m, name) for m in modules if hasattr(m, name)) if isinstance(name, str) else hint


def _faults(value, hint, path, modules):
    hint = _resolve(hint, modules)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Required, typing.Union):
        # A union is an enum that the SDK also lets be any string. ARM does not.
        yield from _faults(value, arguments[-1], path, modules)
    elif origin in (list, dict) and isinstance(value, origin):
        for key, item in value.items() if origin is dict else enumerate(value):
            yield from _faults(item, arguments[-1], f"{path}[{key}]", modules)
    elif hasattr(hint, "__required_keys__") and isinstance(value, dict):
        required = {key for key, each in hint.__annotations__.items() if typing.get_origin(each) is typing.Required}
        yield from (f"{path}.{key} is required" for key in required - value.keys())
        for key, item in value.items():
            if key in hint.__annotations__:
                yield from _faults(item, hint.__annotations__[key], f"{path}.{key}", modules)
            else:
                yield f"Could not find member '{key}' on {path}"
    elif not _is_scalar(value, hint):
        yield f"{path} cannot be {value!r}"


def _is_scalar(value, hint):
    # The SDK stopped adding to its list of sizes years ago.
    if hint is compute_models.VirtualMachineSizeTypes:
        return isinstance(value, str)
    if isinstance(hint, enum.EnumType):
        return value in [member.value for member in hint]
    return hint is typing.Any or type(value) is hint or (hint is float and type(value) is int)
