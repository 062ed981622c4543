"""Adaptive thresholding of a page of any size, from its integral image.

    python examples/threshold.py

Needs a running server. A pixel is ink if it is 15% darker than the mean of the square around it
(Bradley and Roth's method), so shadows do not matter. The pages are synthetic.
"""

import argparse

import numpy as np

import transom
from transom_client import Client

RADIUS, PERCENT = 15, 85
SIDE = 2 * RADIUS + 1


def box_sums(build, image):
    """The sum of the square around each pixel. The totals may wrap; their differences are right."""
    totals = build.integral_image(build.pad(image, widths=[RADIUS + 1, RADIUS]), out="u32")
    rows = build.slice(totals, start=[SIDE]), build.slice(totals, stop=[-SIDE])
    strips = build.subtract(*rows, policy="wrap")
    columns = build.slice(strips, start=[0, SIDE]), build.slice(strips, stop=[None, -SIDE])
    return build.cast(build.subtract(*columns, policy="wrap"), out="s32")


def threshold_graph():
    """From a grey page to one of 0 for ink and 255 for paper."""
    build = transom.GraphBuilder()
    page = build.input("page", transom.Spec("u8", (None, None)))
    ones = build.maximum(build.minimum(page, np.uint8(1)), np.uint8(1))
    areas = box_sums(build, ones)  # smaller at the edges
    own = build.multiply(build.multiply(build.cast(page, out="s32"), areas), 100)
    around = build.multiply(box_sums(build, page), PERCENT)
    return build.finish({"paper": build.compare(own, around, op="ge")})


def threshold_in_numpy(page):
    def sums(image):
        for axis in (0, 1):
            padded = np.pad(image, [(RADIUS * (axis == each),) * 2 for each in (0, 1)])
            image = np.lib.stride_tricks.sliding_window_view(padded, SIDE, axis).sum(axis=-1)
        return image

    wide = page.astype(np.int64)
    return np.where(wide * sums(np.ones_like(wide)) * 100 >= sums(wide) * PERCENT, 255, 0)


def shadowed_page(height, width):
    """Dashes for text under uneven light, so that the darkest paper is darker than some ink."""
    y, x = np.ogrid[:height, :width]
    ink = (y % 24 < 4) & (x % 40 < 28)
    light = 70 + 180 * (x / width + y / height) / 2
    noise = np.random.default_rng(0).normal(0, 1.5, ink.shape)
    return (light * np.where(ink, 0.5, 1) + noise).clip(0, 255).astype(np.uint8), ink


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--url", default="http://localhost:8000")
    args = parser.parse_args()
    with Client(args.url) as client:
        threshold = client.graph(threshold_graph())
        for height, width in ((1169, 827), (480, 641), (9, 20)):
            page, ink = shadowed_page(height, width)
            paper = threshold.run({"page": page})["paper"].numpy()
            np.testing.assert_array_equal(paper, threshold_in_numpy(page))
            print(f"{height}x{width}: {np.mean(ink == (paper == 0)):.2%} right; NumPy agrees")


if __name__ == "__main__":
    main()
