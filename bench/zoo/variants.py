"""What ONNX Runtime's tools make of another model of the zoo."""

from pathlib import Path

import onnx

from bench.zoo import download, path_of


def four_bits(path: Path, source: str) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(path_of(source)), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def halved(path: Path, source: str) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(path_of(source)), keep_io_types=True), path)


def fused(path: Path, source: str) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(path_of(source)), opt_level=0).save_model_to_file(str(path))


def dynamic(path: Path, source: str) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(path_of(source), path, weight_type=QuantType.QUInt8)


def classifier(path: Path) -> None:
    """The int8 ResNet-18 of examples/classify.py."""
    from examples import classify, resnet18

    floats, photos = path.with_name("float.onnx"), Path(classify.__file__).with_name("photos")
    resnet18.export(download("timm/resnet18.a1_in1k", "model.safetensors"), floats)
    classify.quantize(floats, path, sorted(photos.glob("*.jpg")))
    floats.unlink()
