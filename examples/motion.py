"""What moved between two frames, as a mask.

    python examples/motion.py [before.jpg after.jpg] [-o motion.png]

Needs a running server. Without files, the frames are a cat pasted at two places on a photograph.
"""

import argparse
from pathlib import Path

from pictures import read_rgb
from PIL import Image

import transom
from transom_client import Client

PHOTOS = Path(__file__).parent / "photos"


def motion_graph():
    """From two RGB frames of any size to a mask, and the share of the frame that it covers."""
    build = transom.GraphBuilder()
    frames = (build.input(name, transom.Spec("u8", (None, None, 3))) for name in ("a", "b"))
    grays = (build.convert_color(frame, source="rgb", target="gray") for frame in frames)
    change = build.absolute_difference(*(build.blur(gray, size=5) for gray in grays))  # less noise
    mask = build.rank_filter(build.threshold(change, threshold=25), op="max", size=9)  # no gaps
    return build.finish({"mask": mask, "share": build.divide(build.reduce(mask, op="mean"), 255)})


def cat_at(left):
    frame = Image.open(PHOTOS / "coffee.jpg")
    frame.paste(Image.open(PHOTOS / "cat.jpg").resize((90, 60)), (left, 220))
    return frame


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("frames", nargs="*", help="two pictures of one size")
    parser.add_argument("-o", "--output", default="motion.png")
    parser.add_argument("--url", default="http://localhost:8000")
    args = parser.parse_args()
    if len(args.frames) not in (0, 2):
        parser.error("give two frames, or none")
    a, b = map(read_rgb, args.frames) if args.frames else map(cat_at, (20, 40))
    if a.size != b.size:
        parser.error(f"give frames of one size, not {a.width}x{a.height} and {b.width}x{b.height}")
    with Client(args.url) as client:
        result = client.graph(motion_graph()).run({"a": a, "b": b})
    mask = Image.fromarray(result["mask"].numpy())
    mask.save(args.output)
    print(f"{args.output}: {float(result['share']):.1%} of the frame moved, in {mask.getbbox()}")


if __name__ == "__main__":
    main()
