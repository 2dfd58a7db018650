"""Installs the five top-level packages under `headrace`, so that the wheel claims no generic name."""

from setuptools import find_packages, setup

LAYERS = ["core", "streams", "agents", "providers", "cli"]

setup(
    packages=["headrace.examples"]
    + [f"headrace.{package}" for package in find_packages(include=[*LAYERS, *(f"{layer}.*" for layer in LAYERS)])],
    package_dir={f"headrace.{layer}": layer for layer in [*LAYERS, "examples"]},
    package_data={
        "": ["py.typed", "*.csv", "*.yaml", "*.json", "*.html", "*.css", "*.js", "*.sh", "*.toml", "*.md"],
        "headrace.examples": ["*/*.yaml"],
    },
)
