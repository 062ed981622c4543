"""A scanned page in black and white, whatever the light on it.

    python examples/threshold.py [page.jpg] [-o paper.png]

Needs a running server. A pixel is ink if it is 15% darker than the mean of the square around it
(Bradley and Roth's method), so shadows do not matter.
"""

import argparse
from pathlib import Path

from pictures import read_rgb
from PIL import Image

import transom
from transom_client import Client


def threshold_graph():
    """From a gray page of any size to one of 0 for ink and 255 for paper."""
    build = transom.GraphBuilder()
    page = build.input("page", transom.Spec("u8", (None, None)))
    mean = build.blur(page, kind="box", size=31)
    margin = build.add_weighted(page, mean, alpha=1, beta=-0.85, gamma=1)
    return build.finish({"paper": build.threshold(margin, threshold=0)})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("page", nargs="?", default=Path(__file__).parent / "photos/page.png")
    parser.add_argument("-o", "--output", default="paper.png")
    parser.add_argument("--url", default="http://localhost:8000")
    args = parser.parse_args()
    with Client(args.url) as client:
        page = read_rgb(args.page).convert("L")
        paper = client.graph(threshold_graph()).run({"page": page})["paper"].numpy()
    Image.fromarray(paper).save(args.output)
    print(f"{args.output}: {(paper == 0).mean():.1%} ink")


if __name__ == "__main__":
    main()
