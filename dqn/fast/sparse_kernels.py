"""Computes the pooled torso's forward and backward passes on a CPU, with work only for the nonzero values.

Frame differences are zero nearly everywhere, a stage maps zero to zero, and ReLU adds more zeros. So the forward
pass visits only nonzero inputs, and the backward pass only nonzero outputs, at the one position that won each pool.

Images are float32 [B, H, W, C], with rows of whole blocks. Nothing checks bounds: `sparse_torso` sizes the arrays.
"""

import numba
import numpy as np

from dqn.fast.simd import accumulate, add_scaled, differing, load, lowest_bit, maximum, store, zeros_like
from qcade_core.jit import jit

BLOCK = 32  # values that are handled as one vector
kernel = jit(nogil=True, error_model="numpy")
inlined = numba.njit(inline="always")


@kernel
def motion(
    frames: np.ndarray, background: np.ndarray, scale: np.float32, share: np.float32, images: np.ndarray
) -> None:
    """Computes frame differences as `Pixels.forward` does, from bytes [B, 4, pixels] into `images` [B, pixels × 4]."""
    for b in range(len(frames)):
        for pixel in range(frames.shape[2]):
            first, second = np.float32(frames[b, 0, pixel]), np.float32(frames[b, 1, pixel])
            third, newest = np.float32(frames[b, 2, pixel]), np.float32(frames[b, 3, pixel])
            images[b, np.uintp(4 * pixel)] = (second - first) * scale
            images[b, np.uintp(4 * pixel + 1)] = (third - second) * scale
            images[b, np.uintp(4 * pixel + 2)] = (newest - third) * scale
            images[b, np.uintp(4 * pixel + 3)] = (newest - background[pixel]) * share * scale


@kernel
def trail(frames: np.ndarray, background: np.ndarray, scale: np.float32, share: np.float32, images: np.ndarray) -> None:
    """Computes what `Pixels.forward` does with `trail`, from bytes [B, 4, pixels × 3] into `images` [B, pixels × 4]."""
    trail_scale = scale / np.float32(3) / np.float32(7)
    for b in range(len(frames)):
        first, second, third, newest, image = frames[b, 0], frames[b, 1], frames[b, 2], frames[b, 3], images[b]
        for pixel in range(len(image) // 4):
            change = np.int32(0)
            for colour in range(3):
                at = np.uintp(3 * pixel + colour)
                change = np.int32(change + 7 * newest[at] - 4 * third[at] - 2 * second[at] - first[at])
                still = (np.float32(newest[at]) - background[at]) * scale
                image[np.uintp(4 * pixel + 1 + colour)] = _signed_root(still) * share
            image[np.uintp(4 * pixel)] = _signed_root(np.float32(change) * trail_scale)


@inlined
def _signed_root(value: np.float32) -> np.float32:
    return np.copysign(np.sqrt(np.abs(value)), value)


@kernel
def gather(array: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    """Copies the elements at the given indices to an output array, as `np.take` does but without bounds checks."""
    values = array.reshape(-1)
    for i in range(len(order)):
        out[i] = values[order[i]]


@kernel
def forward(
    images: np.ndarray,
    table: np.ndarray,
    thresholds: np.ndarray,
    stride: int,
    pool: int,
    inhibition: float,
    outputs: np.ndarray,
    winners: np.ndarray,
) -> None:
    """Computes one stage, a convolution followed by max-pooling and ReLU, into `outputs`.

    `winners` [B, H', W', O / BLOCK, 2] records for the backward pass where in each 2×2 pool the maximum was: one set of
    bits for the lower row, and one for the right column.
    """
    count, height, width, channels = images.shape
    blocks, rows, columns = len(thresholds) // BLOCK, height // stride + 2, width // stride + 2
    sums = aligned(blocks * rows * columns * BLOCK).reshape(blocks, rows, columns, BLOCK)  # with a border, unused
    thresholds, places = np.abs(thresholds), np.empty((rows * columns * channels // 4, 4), np.intp)
    line, pitch = width * channels, (width + 2) * channels
    padded = aligned((height + 2) * pitch if stride == 2 else 0).reshape(-1, pitch)
    padded[:] = 0
    for b in range(count):
        sums.reshape(-1)[:] = 0
        if stride == 2:
            _copy_rows(images, b * height * line, line, padded, pitch + channels, pitch, height, line)
            _convolve_strided(padded, channels, table, sums, places)
        else:
            _convolve(images[b], table, sums, places)
        _pool(sums, thresholds, pool, outputs[b], winners[b])
        if inhibition:
            _inhibit(outputs[b], inhibition)


@inlined
def _convolve_strided(
    padded: np.ndarray, channels: int, table: np.ndarray, sums: np.ndarray, places: np.ndarray
) -> None:
    """Computes a 4×4 convolution with stride 2, of an image [H + 2, (W + 2) × C] that has a border of zeros.

    The image is read in cells of 2×2 pixels, whose values all go to the same 2×2 outputs. A cell is taken in parts of
    2 rows of 8 values, and `table` holds the weights as [O / BLOCK, part, 2 × 8, 2, 2, BLOCK].
    """
    blocks, rows, columns, _ = sums.shape
    values, pitch, count = padded.reshape(-1), padded.shape[1], 0
    for start in range(0, 2 * channels, 8):
        for y in range(rows - 1):
            for x in range(columns - 1):
                first = 2 * (y * pitch + x * channels) + start
                upper, lower, place = load(values, first, 8), load(values, first + pitch, 8), places[count]
                lanes = differing(upper, zeros_like(upper)) | differing(lower, zeros_like(lower)) << 8
                place[0], place[1], place[2], place[3] = lanes, first, 2 * start, (y * columns + x) * BLOCK
                count += lanes != 0
    for block in range(blocks):
        for i in range(count):
            lanes, first, channel, at = places[i, 0], places[i, 1], places[i, 2], places[i, 3]
            at += block * rows * columns * BLOCK
            above, below = load(sums, at, 64), load(sums, at + columns * BLOCK, 64)
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & lanes - 1
                value = values[np.uintp(first + (lane >> 3) * pitch + (lane & 7))]
                row = (block * 4 * channels + channel + lane) * 128
                above = add_scaled(above, value, load(table, row, 64))
                below = add_scaled(below, value, load(table, row + 64, 64))
            store(sums, at, above)
            store(sums, at + columns * BLOCK, below)


@inlined
def _convolve(image: np.ndarray, table: np.ndarray, sums: np.ndarray, places: np.ndarray) -> None:
    """Computes a 3×3 convolution by adding each nonzero input, times its weights, to the 3×3 outputs around it.

    `table` holds the weights as [O / BLOCK, 3, C, 3, BLOCK]. One row of the kernel is done at a time, so that its
    weights stay in the first cache and its sums in registers.
    """
    height, width, channels = image.shape
    blocks, rows, columns, _ = sums.shape
    values, count = image.reshape(-1), 0
    for y in range(height):
        for x in range(width):
            for channel in range(0, channels, BLOCK):
                first = (y * width + x) * channels + channel
                lanes, place = _nonzero(image, first), places[count]
                place[0], place[1], place[2], place[3] = lanes, first, channel, (y * columns + x) * BLOCK
                count += lanes != 0  # cheaper than a branch that cannot be predicted
    for block in range(blocks):
        for down in range(3):
            for i in range(count):
                lanes, first, channel, at = places[i, 0], places[i, 1], places[i, 2], places[i, 3]
                at += (block * rows + down) * columns * BLOCK
                left, middle, right = load(sums, at, 32), load(sums, at + 32, 32), load(sums, at + 64, 32)
                while lanes:
                    lane, lanes = lowest_bit(lanes), lanes & lanes - 1
                    value, row = values[np.uintp(first + lane)], ((block * 3 + down) * channels + channel + lane) * 96
                    left = add_scaled(left, value, load(table, row, 32))
                    middle = add_scaled(middle, value, load(table, row + 32, 32))
                    right = add_scaled(right, value, load(table, row + 64, 32))
                store(sums, at, left)
                store(sums, at + 32, middle)
                store(sums, at + 64, right)


@inlined
def _pool(sums: np.ndarray, thresholds: np.ndarray, pool: int, output: np.ndarray, winners: np.ndarray) -> None:
    """Max-pools, subtracts the thresholds and applies ReLU. The first of equal values wins, as in torch."""
    height, width, depth = output.shape
    blocks, rows, columns, _ = sums.shape
    for block in range(blocks):
        threshold = load(thresholds, block * BLOCK, BLOCK)
        for y in range(height):
            for x in range(width):
                at = ((block * rows + y * pool + 1) * columns + x * pool + 1) * BLOCK
                best, below, right = load(sums, at, BLOCK), 0, 0
                if pool == 2:
                    upper_left, lower_left = best, load(sums, at + columns * BLOCK, BLOCK)
                    upper = maximum(load(sums, at + BLOCK, BLOCK), upper_left)
                    lower = maximum(load(sums, at + (columns + 1) * BLOCK, BLOCK), lower_left)
                    best = maximum(lower, upper)
                    below = differing(best, upper)
                    right = below & differing(lower, lower_left) | ~below & differing(upper, upper_left)
                winners[y, x, block, 0], winners[y, x, block, 1] = below, right
                active = maximum(zeros_like(best), add_scaled(best, np.float32(-1), threshold))
                store(output, (y * width + x) * depth + block * BLOCK, active)


@inlined
def _inhibit(output: np.ndarray, inhibition: float) -> None:
    """Lowers one image's outputs by `inhibition` times their mean, and applies ReLU again."""
    zeros, lanes = zeros_like(load(output, 0, BLOCK)), np.empty(BLOCK, np.float32)
    total = zeros
    for at in range(0, output.size, BLOCK):
        total = add_scaled(total, np.float32(1), load(output, at, BLOCK))
    store(lanes, 0, total)
    lanes[:] = inhibition * lanes.sum() / output.size
    threshold = load(lanes, 0, BLOCK)
    for at in range(0, output.size, BLOCK):
        store(output, at, maximum(zeros, add_scaled(load(output, at, BLOCK), np.float32(-1), threshold)))


@kernel
def backward(
    images: np.ndarray,
    weight: np.ndarray,
    stride: int,
    pool: int,
    outputs: np.ndarray,
    winners: np.ndarray,
    d_outputs: np.ndarray,
    d_images: np.ndarray,
    d_weight: np.ndarray,
    d_thresholds: np.ndarray,
) -> None:
    """Computes one stage's gradients, adding to `d_weight` [O, K, K, C] and `d_thresholds`.

    It also fills `d_images`, the input's gradient, except in the strided first stage, which needs none.
    """
    count, height, width, channels = images.shape
    _, rows, columns, depth = outputs.shape
    size, line, pitch = weight.shape[1], width * channels, (width + 2) * channels
    gradients, span = d_outputs.reshape(-1), size * channels
    padded, d_padded = aligned((height + 2) * pitch), aligned((height + 2) * pitch)
    padded[:] = d_padded[:] = 0
    for b in range(count):
        _copy_rows(images, b * height * line, line, padded, pitch + channels, pitch, height, line)
        for block, y, x in np.ndindex(depth // BLOCK, rows, columns):
            first = ((b * rows + y) * columns + x) * depth + block * BLOCK
            lanes, below, right = _nonzero(outputs, first), winners[b, y, x, block, 0], winners[b, y, x, block, 1]
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & lanes - 1
                gradient, channel = gradients[np.uintp(first + lane)], block * BLOCK + lane
                d_thresholds[np.uintp(channel)] -= gradient
                top, left = y * pool + (below >> lane & 1), x * pool + (right >> lane & 1)
                at, row = (top * pitch + left * channels) * stride, channel * size * span
                if stride == 2:
                    for i in range(0, span, 16):
                        for down in range(4):
                            in_kernel, in_image = row + down * span + i, at + down * pitch + i
                            accumulate(d_weight, in_kernel, gradient, load(padded, in_image, 16))
                else:
                    for i in range(0, span, BLOCK):
                        for down in range(3):
                            in_kernel, in_image = row + down * span + i, at + down * pitch + i
                            accumulate(d_weight, in_kernel, gradient, load(padded, in_image, BLOCK))
                            accumulate(d_padded, in_image, gradient, load(weight, in_kernel, BLOCK))
        if stride == 1:
            _copy_rows(d_padded, pitch + channels, pitch, d_images, b * height * line, line, height, line)
            d_padded[:] = 0


@inlined
def _copy_rows(
    source: np.ndarray, start: int, step: int, target: np.ndarray, place: int, pitch: int, rows: int, length: int
) -> None:
    for row in range(rows):
        for i in range(0, length, BLOCK):
            store(target, place + row * pitch + i, load(source, start + row * step + i, BLOCK))


@inlined
def _nonzero(array: np.ndarray, at: int) -> int:
    """Returns an integer with one bit set for each nonzero among the BLOCK values from index `at` on."""
    vector = load(array, at, BLOCK)
    return differing(vector, zeros_like(vector))


@kernel
def aligned(size: int) -> np.ndarray:
    """Returns an uninitialised array that begins on a cache line, so that no SIMD vector spans two lines."""
    spare = np.empty(size + 16, np.float32)
    first = np.intp(-spare.ctypes.data % 64) // 4
    return spare[first : first + size]
