"""Writes manifests that kubectl reads back unchanged."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

# PyYAML leaves these bare, but kubectl would read them as booleans or numbers.
_AMBIGUOUS = re.compile(r"[ynYN]|[-+]?[0-9][0-9_]*([eE][-+]?[0-9]+)?|[-+]?[0-9]*\.[0-9]*[eE][0-9]+|0o[0-7]+")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else '"' if "${" in text or _AMBIGUOUS.fullmatch(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _represent_text)


def dump_yaml(documents: Iterable[Any]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=120)
