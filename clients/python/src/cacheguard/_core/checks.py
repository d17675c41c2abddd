"""Refuses bad arguments before anything is sent."""

_LONGEST_TAG = 256


def check_whole(least: int, **options: object) -> None:
    for name, value in options.items():
        if not isinstance(value, int) or value < least:
            raise ValueError(f"{name} must be a whole number, {least} or more")


def check_tag(tag: str) -> str:
    if not isinstance(tag, str) or not 0 < len(tag.encode()) <= _LONGEST_TAG:
        raise ValueError(f"a tag must be text of 1 to {_LONGEST_TAG} bytes")
    return tag


def check_several(name: str, values: object) -> None:
    """A string would be taken letter by letter."""
    if isinstance(values, str | bytes):
        raise TypeError(f"{name} must be a list, not one string")
