"""What made a proposal. Another version, or another kind of CPU, may plan the same snapshot differently."""

import platform
from importlib.metadata import version

VERSION = version("headrace")
BUILD = f"{VERSION}/{platform.machine()}"
