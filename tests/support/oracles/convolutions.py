"""Transposed and three-dimensional convolutions."""

import numpy as np

from support.oracles.base import oracle, steps
from support.oracles.products import convolution_truth


@oracle("conv_transpose2d")
def _transposed(kernel, draw, types, out):
    """Two pixels under three taps at stride 2, so that the middle output has both."""
    channels = draw.length(types[0])
    x = draw.tensor(types[0], (1, 1, 2, channels))
    weights = draw.tensor(types[1], (2, 1, 3, channels), 0)
    pixels, filters = steps(x)[0, 0], steps(weights)[:, 0]
    terms = np.zeros((1, 1, 5, 2, channels, 2), object)
    for pixel, tap in np.ndindex(2, 3):
        terms[0, 0, 2 * pixel + tap, pixel] = (pixels[pixel] * filters[:, tap]).T
    arguments = {"x": x, "weights": weights, "bias": draw.tensor(types[2], (2,)), "stride": 2}
    return convolution_truth(draw, arguments, terms.reshape(1, 1, 5, -1, 2), out)


@oracle("conv3d")
def _volume(kernel, draw, types, out):
    """A filter of three planes of one pixel, at two depths, to two channels."""
    channels = -(-draw.length(types[0]) // 3)
    x = draw.tensor(types[0], (1, 4, 1, 1, channels))
    weights = draw.tensor(types[1], (2, 3, 1, 1, channels), 0)
    planes, filters = steps(x)[0], steps(weights).reshape(2, -1).T
    terms = np.stack([planes[start : start + 3].reshape(-1, 1) * filters for start in (0, 1)])
    arguments = {"x": x, "weights": weights, "bias": draw.tensor(types[2], (2,))}
    return convolution_truth(draw, arguments, terms[None, :, None, None], out)
