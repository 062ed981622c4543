"""A photograph's top five classes from one request to an int8 ResNet-18.

    python examples/classify.py examples/photos/*.npy [yours.jpg ...]

Needs a running server and the `examples` extra. The weights are timm's, from Hugging Face.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

import transom
from transom_client import Client

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def normalise(ops, frame):
    """A u8 frame [H, W, 3] as the model's input. `ops` is `transom` or a `GraphBuilder`."""
    pixels = ops.cast(ops.resize(frame, size=224, layout="hwc"), out="f32")
    pixels = ops.multiply(ops.subtract(pixels, 255 * MEAN), 1 / (255 * DEVIATION))
    return ops.transpose(ops.reshape(pixels, shape=[1, 224, 224, 3]), axes=[0, 3, 1, 2])


def pipeline(model):
    """One graph from a frame of any size to its top five."""
    build = transom.GraphBuilder()
    frame = build.input("frame", transom.Spec("u8", (None, None, 3)))
    logits = build.include(model, {"image": normalise(build, frame)})["logits"]
    probabilities, classes = build.top_k(build.softmax(logits), k=5)
    return build.finish({"probabilities": probabilities, "classes": classes, "logits": logits})


def quantize(source, target, frames):
    """Calibrates on the frames and their mirror images. A real deployment wants a few hundred."""
    batches = (
        {"image": normalise(transom, f[:, ::way]).numpy()} for f in frames for way in (1, -1)
    )

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    quantize_static(source, target, Reader(), per_channel=True, activation_type=QuantType.QUInt8)


def unoptimised_session(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def read_frame(path):
    from PIL import Image, ImageOps

    if path.suffix == ".npy":
        return np.load(path)
    return np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


def main():
    import resnet18
    from huggingface_hub import hf_hub_download

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--url", default="http://localhost:8000")
    args = parser.parse_args()
    frames = list(map(read_frame, args.photos))
    # timm's repository does not name ImageNet's classes, and this one does.
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    names = json.loads(config.read_text())["id2label"]

    with tempfile.TemporaryDirectory() as folder, Client(args.url) as client:
        floats, integers = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        resnet18.export(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), floats)
        quantize(floats, integers, frames)
        classifier = client.graph(pipeline(transom.load_onnx(integers)))
        peer = unoptimised_session(integers)
        for photo, frame in zip(args.photos, frames, strict=True):
            result = {
                name: out.numpy()[0] for name, out in classifier.run({"frame": frame}).items()
            }
            [expected] = peer.run(None, {"image": normalise(transom, frame).numpy()})
            error = np.abs(result["logits"] - expected).mean()
            print(f"{photo.name} (mean logit error against ONNX Runtime: {error:.3f})")
            for probability, index in zip(result["probabilities"], result["classes"], strict=True):
                print(f"  {probability:6.1%}  {names[str(index)]}")


if __name__ == "__main__":
    main()
