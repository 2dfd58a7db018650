"""What made a proposal. Another version, kind of CPU or numerical library may plan the same snapshot differently."""

import platform
from importlib.metadata import version

VERSION = version("headrace")
BUILD = f"{VERSION}/{platform.machine()}/numpy-{version('numpy')}/highs-{version('highspy')}"
