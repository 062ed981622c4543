"""A JPEG's top five classes from one request to an int8 ResNet-18.

    pip install huggingface-hub onnxruntime onnxscript safetensors torch
    python examples/classify.py examples/photos/cat.jpg [yours.jpg ...]

Needs a running server. The weights are timm's, from Hugging Face. The server decodes the file and
drops any transparency, and one graph resizes, crops, normalises, classifies and ranks it.
"""

import argparse
import json
import tempfile
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

import transom
from transom_client import Client

try:
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
except ImportError as error:
    raise SystemExit(f"{__doc__}\n{error}: run the pip command above.") from None

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
NORMALISED = (np.arange(256, dtype=np.float32)[:, None] / 255 - MEAN) / DEVIATION


def prepare(ops, frame):
    """An RGB frame of any size as the model's input. `ops` is `transom` or a `GraphBuilder`."""
    square = ops.resize(frame, size=256, fit="crop", interpolation="bicubic", layout="hwc")
    pixels = ops.lookup(ops.slice(square, start=[16, 16], stop=[240, 240]), NORMALISED)
    return ops.transpose(ops.expand_dims(pixels, axis=0), axes=[0, 3, 1, 2])


def pipeline(model):
    """One graph from a frame to its top five."""
    build = transom.GraphBuilder()
    frame = build.input("frame", transom.Spec("u8", (None, None, 3)))
    logits = build.include(model, {"image": prepare(build, frame)})["logits"]
    probabilities, classes = build.top_k(build.softmax(logits), k=5)
    return build.finish({"probabilities": probabilities, "classes": classes})


def classify(graph_url, photo):
    """The one request, which sends the file as it is."""
    reply = httpx.post(
        f"{graph_url}/run",
        params={} if photo.suffix == ".npy" else {"frame.mode": "rgb"},
        headers={"Accept": "application/json"},
        files={"frame": photo.read_bytes()},
        timeout=60,
    )
    if reply.is_error:
        raise SystemExit(f"{photo}: {reply.text}")
    outputs = reply.json()["outputs"]
    return zip(outputs["probabilities"]["data"][0], outputs["classes"]["data"][0], strict=True)


def quantize(source, target, photos):
    """Calibrates on the photos and their mirror images. A real deployment wants a few hundred."""
    frames = (np.load(p) if p.suffix == ".npy" else Image.open(p).convert("RGB") for p in photos)
    images = (prepare(transom, frame).numpy() for frame in frames)
    batches = ({"image": image[..., ::way].copy()} for image in images for way in (1, -1))

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    quantize_static(source, target, Reader(), per_channel=True, activation_type=QuantType.QUInt8)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--url", default="http://localhost:8000")
    args = parser.parse_args()
    try:
        import resnet18
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise SystemExit(f"{__doc__}\n{error}: run the pip command above.") from None
    # timm's repository does not name ImageNet's classes, and this one does.
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    names = json.loads(config.read_text())["id2label"]

    with tempfile.TemporaryDirectory() as folder, Client(args.url) as client:
        floats, integers = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        resnet18.export(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), floats)
        quantize(floats, integers, args.photos)
        graph_url = f"{args.url}/v1/graphs/{client.graph(pipeline(transom.load_onnx(integers))).id}"
    for photo in args.photos:
        print(photo.name)
        for probability, index in classify(graph_url, photo):
            print(f"  {probability:6.1%}  {names[str(index)]}")
    print(f"Again: curl -F frame=@{photo} -H 'Accept: application/json' {graph_url}/run")


if __name__ == "__main__":
    main()
