"""Which steps a program needs, and where their results lie."""

from collections import defaultdict
from collections.abc import Sequence

from headrace.compiler.values import CACHE_LINE, Buffer, Kernel, Step


def needed(steps: Sequence[Step]) -> list[Step]:
    """Without what nothing reads. Of a critic's gradient by its inputs, for one, only the action's part is left."""
    kept: list[Step] = []
    read: dict[Buffer, tuple[int, int]] = {}  # the first and the last place
    for step in reversed(steps):
        places = step.writes()
        if places and not any(place.buffer in read or not place.buffer.is_scratch for place in places):
            continue
        if isinstance(step, Kernel) and len(places) == 1 and places[0].buffer.is_scratch:
            step = _trimmed(step, *read[places[0].buffer])
        kept.append(step)
        for view in step.reads():
            end = view.offset + sum((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True))
            first, last = read.get(view.buffer, (view.offset, end))
            read[view.buffer] = min(first, view.offset), max(last, end)
    return kept[::-1]


def _trimmed(kernel: Kernel, first: int, last: int) -> Kernel:
    """To the part of its outermost axis that lies between those places."""
    (place,) = kernel.writes()
    if not (stride := max(place.strides)):
        return kernel
    axis = place.strides.index(stride)
    start, stop = max(0, (first - place.offset) // stride), min(kernel.shape[axis], (last - place.offset) // stride + 1)
    if start >= stop:
        return kernel
    shape = (*kernel.shape[:axis], stop - start, *kernel.shape[axis + 1 :])
    moved = kernel.changed(lambda view: view._replace(shape=shape, offset=view.offset + start * view.strides[axis]))
    return moved._replace(shape=shape)


def share_memory(steps: Sequence[Step]) -> tuple[dict[Buffer, int], int]:
    """Each scratch buffer's place, and the size of all. One takes the place that was last freed, which is cached."""
    used = [dict.fromkeys(v.buffer for v in (*step.writes(), *step.reads()) if v.buffer.is_scratch) for step in steps]
    last = {buffer: number for number, buffers in enumerate(used) for buffer in buffers}
    places: dict[Buffer, int] = {}
    free, end = defaultdict[int, list[int]](list), 0
    for number, buffers in enumerate(used):
        for buffer in (buffer for buffer in buffers if buffer not in places):
            if not free[buffer.size]:
                free[buffer.size].append(end)
                end += buffer.size + -buffer.size % CACHE_LINE
            places[buffer] = free[buffer.size].pop()
        for buffer in (buffer for buffer in buffers if last[buffer] == number):
            free[buffer.size].append(places[buffer])
    return places, end
