"""A stable sort of rows, without atomics, and the distinct rows among sorted ones."""

import numpy as np

from opforge_runtime.backends.interface import Device, DeviceArray
from opforge_runtime.device.launch import launch, temporary

#: The keys that a thread takes, and the bits that a pass sorts by.
KEYS, DIGIT_BITS = 8, 8
#: Up to so many tiles each add up all the counts, which saves the launch that scans them.
FEW_TILES = 64
#: Up to so many keys are merged, which takes more work than a radix sort, but fewer launches.
MERGED = 1 << 15
#: Merging starts with runs of 2**FIRST_BITS keys, and joins up to 2**MERGE_BITS runs at a time.
FIRST_BITS, MERGE_BITS = 9, 5
#: The keys that a group finds places for, and the runs that a thread searches at once.
PLACED, SEARCHES = 32, 4


def _tiles(keys: DeviceArray) -> int:
    return -(-keys.shape[0] // (KEYS * keys.device.group_size))


def _scan(device: Device, counts: DeviceArray, totals: DeviceArray) -> None:
    """Turns each column of `counts` into the sums of those before, and gives their `totals`."""
    tiles, columns = counts.shape
    launch(device, "scan", {"counts": counts, "totals": totals}, {"n": tiles}, columns)


def sort(keys: DeviceArray, highest: int) -> tuple[DeviceArray, DeviceArray | None]:
    """The keys in stable order, and where each came from."""
    if keys.shape[0] < 2 or not highest:
        return keys, None
    return _merge(keys) if keys.shape[0] <= MERGED else _by_digits(keys, highest.bit_length())


def _merge(keys: DeviceArray) -> tuple[DeviceArray, DeviceArray | None]:
    device, (n,), order = keys.device, keys.shape, None
    bits, done = (n - 1).bit_length(), 0
    while done < bits:
        left = bits - done
        step = left // -(-left // MERGE_BITS) if done else min(left, FIRST_BITS)
        merged, moved = (temporary(device, (n,), np.int64) for _ in range(2))
        buffers = {"keys": keys, "order": order, "merged": merged, "moved": moved}
        words = {"n": n, "run": 1 << done, "ways": 1 << step}
        launch(device, "merge", buffers, words, -(-n // PLACED), each=SEARCHES, keys=PLACED)
        keys, order, done = merged, moved, done + step
    return keys, order


def _by_digits(keys: DeviceArray, bits: int) -> tuple[DeviceArray, DeviceArray]:
    """A key and its position travel as one word.

    In each pass a group sorts its tile in shared memory, so that it then writes each digit's words
    as one run.
    """
    device, (n,) = keys.device, keys.shape
    tiles, position_bits = _tiles(keys), n.bit_length()
    # The bits of a key that fit in a word. Longer keys are packed again when those are sorted.
    room = (64 - position_bits) // DIGIT_BITS * DIGIT_BITS
    tiled, moved, result = (temporary(device, (n,), np.int64) for _ in range(3))
    counts = temporary(device, (tiles, 1 << DIGIT_BITS), np.int64)
    totals = temporary(device, counts.shape[1:], np.int64) if tiles > FEW_TILES else None
    for shift in range(0, bits, DIGIT_BITS):
        words = {"n": n, "position_bits": position_bits, "shift": position_bits + shift % room}
        buffers: dict[str, DeviceArray | None] = {"tiled": tiled, "counts": counts}
        launch(
            device,
            "sort_tiles",
            {**buffers, "words": moved if shift else None, "keys": None if shift % room else keys},
            {**words, "sorted_bits": shift},
            tiles,
            each=KEYS,
        )
        if totals:
            _scan(device, counts, totals)
        last = {"result": result if shift + DIGIT_BITS >= bits else None}
        buffers |= {"totals": totals, "moved": moved}
        sources = {"keys": keys if bits > room else None}
        launch(device, "spread_tiles", {**buffers, **last, **sources}, words, tiles, each=KEYS)
    return result, moved


def count_runs(keys: DeviceArray, height: int, total: DeviceArray) -> DeviceArray:
    """Counts the distinct ones of the sorted keys below `height`. The result is for `list_runs`."""
    counts = temporary(keys.device, (_tiles(keys), 1), np.int64)
    _runs(keys, height, counts, None, None, None)
    _scan(keys.device, counts, total)
    return counts


def list_runs(
    keys: DeviceArray, height: int, counts: DeviceArray, rows: DeviceArray
) -> tuple[DeviceArray, DeviceArray]:
    """Starts `rows` with those keys. Gives where each one's run ends, and their number."""
    ends, present = (temporary(keys.device, shape, np.int64) for shape in (rows.shape, ()))
    _runs(keys, height, counts, rows, ends, present)
    return ends, present


def _runs(keys: DeviceArray, height: int, *lists: DeviceArray | None) -> None:
    buffers = dict(zip(("keys", "counts", "rows", "ends", "present"), (keys, *lists), strict=True))
    words = {"n": keys.shape[0], "height": height}
    launch(keys.device, "runs", buffers, words, _tiles(keys), each=KEYS)
