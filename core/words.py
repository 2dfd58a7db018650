"""Wording that decisions share."""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def saving(hourly: float) -> str:
    return f"saving ${abs(hourly):.4f}/h" if round(hourly, 4) >= 0 else f"for ${-hourly:.4f}/h more"
