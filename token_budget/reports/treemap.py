"""The squarified treemap layout of Bruls, Huizing and van Wijk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float


def layout(sizes: Sequence[int], box: Box) -> Iterator[Box]:
    """Fills `box` with one box for each size, in order. Sizes are positive, and look best largest first."""
    remaining, start = sum(sizes), 0
    while start < len(sizes):
        across = box.width >= box.height
        side, length = (box.height, box.width) if across else (box.width, box.height)
        scale = length / remaining
        end, strip = start + 1, sizes[start]
        while end < len(sizes):
            now = _worst_ratio(sizes[start], sizes[end - 1], strip, side, scale)
            if _worst_ratio(sizes[start], sizes[end], strip + sizes[end], side, scale) > now:
                break
            end, strip = end + 1, strip + sizes[end]
        depth, offset = strip * scale, 0.0
        for size in sizes[start:end]:
            extent = side * size / strip
            yield Box(box.x, box.y + offset, depth, extent) if across else Box(box.x + offset, box.y, extent, depth)
            offset += extent
        remaining, start = remaining - strip, end
        rest = remaining * scale
        box = Box(box.x + depth, box.y, rest, side) if across else Box(box.x, box.y + depth, side, rest)


def _worst_ratio(first: int, last: int, strip: int, side: float, scale: float) -> float:
    ratios = [(side * size / strip) / (strip * scale) for size in (first, last)]
    return max(*ratios, *(1 / ratio for ratio in ratios))
