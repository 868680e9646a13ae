"""Pads inputs of any length to a few fixed shapes, to avoid recompilation."""

import math
from collections.abc import Callable, Sequence

import numpy as np

_ALIGNMENT = 64


def pad_rows(array: np.ndarray, length: int) -> np.ndarray:
    padding_count = length - len(array)
    return np.concatenate([array, np.zeros((padding_count, *array.shape[1:]), array.dtype)]) if padding_count else array


def allocate_aligned(shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
    """Return zeros that start on a cache line, which XLA's CPU back end reads without a copy."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.__array_interface__["data"][0] % _ALIGNMENT)


def map_in_batches(function: Callable[..., object], sizes: Sequence[int], *arrays: np.ndarray) -> np.ndarray:
    """Apply a row-wise `function` to `arrays`, in batches padded to one of the ascending `sizes`."""
    results = []
    for start in range(0, max(len(arrays[0]), 1), sizes[-1]):
        chunks = [array[start : start + sizes[-1]] for array in arrays]
        batch_size = next(size for size in sizes if size >= len(chunks[0]))
        results.append(np.asarray(function(*(pad_rows(chunk, batch_size) for chunk in chunks)))[: len(chunks[0])])
    return np.concatenate(results)
