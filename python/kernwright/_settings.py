from collections.abc import Mapping

from kernwright._dtypes import as_dtype


def spelt(value: object) -> str:
    if isinstance(value, str | int | float):
        return str(value)
    if isinstance(value, tuple | list):
        return (";" if value and isinstance(value[0], tuple | list) else "x").join(map(spelt, value)) or "[]"
    return spelt(value.item()) if hasattr(value, "item") and not isinstance(value, type) else str(as_dtype(value))


def assignments(settings: Mapping[str, object]) -> list[str]:
    """As the command line's --set takes them. None leaves the default."""
    return [f"{name}={spelt(value)}" for name, value in settings.items() if value is not None]
