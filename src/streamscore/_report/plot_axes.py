"""Imports matplotlib for the `plot` methods, and creates the axes that a caller does not supply."""

try:
    import matplotlib
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("plots need matplotlib: install streamscore with its extra `plot`") from error

__all__ = ["Axes", "disable_math_text", "get_or_create_axes"]
disable_math_text = matplotlib.rc_context({"text.parse_math": False})  # a decorator; names are untrusted data


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or if it is None the axes of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
