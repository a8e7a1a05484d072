"""Figures as people read them."""


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size * 0.9995:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} us"


def figure(value: float) -> str:
    """Three significant digits, or all those of a larger whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
