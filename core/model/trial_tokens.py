"""Marks the instances of `headrace doctor --launch`, which have no claim.

The launch token holds a deadline. It is tagged on the instance as that is made, so no crash can part the two.
"""

import re

from headrace.core.base.times import SECOND_MS

_TOKEN = re.compile(r"trial-(\d{1,12})-\w+")


def trial_token(deadline_ms: int, nonce: str) -> str:
    return f"trial-{deadline_ms // SECOND_MS}-{nonce}"


def is_trial(token: str) -> bool:
    return _TOKEN.fullmatch(token) is not None


def is_under_way(token: str, now_ms: int) -> bool:
    found = _TOKEN.fullmatch(token)
    return found is not None and now_ms < int(found[1]) * SECOND_MS
