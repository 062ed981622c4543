"""PyTorch models through either of its exporters, with every size open that can be."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from bench import zoo
from bench.zoo import small_networks

_PICTURE = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
_TOKENS = {0: "batch", 1: "length"}


class _Flat(torch.nn.Module):
    """A model as a function of tensors, which is what the exporters take."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.call(*tensors)


def _export(
    path: Path,
    model: torch.nn.Module,
    call: Callable[..., Any],
    feeds: zoo.Feeds,
    axes: Mapping[str, Mapping[int, str]],
    outputs: Sequence[str],
    *,
    dynamo: bool,
    opset: int,
) -> None:
    opened = tuple(dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC) for name in feeds)
    with torch.no_grad():
        torch.onnx.export(
            _Flat(model, call).eval(),
            tuple(torch.tensor(array) for array in feeds.values()),
            path,
            input_names=list(feeds),
            output_names=list(outputs),
            opset_version=opset,
            dynamo=dynamo,
            verbose=False,
            **({"dynamic_shapes": (opened,)} if dynamo else {"dynamic_axes": axes}),
        )


def distilbert(path: Path) -> None:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    feeds = zoo.text(2, 9)

    def call(ids: torch.Tensor, mask: torch.Tensor) -> Any:
        return model(ids, mask).logits

    _export(
        path, model, call, feeds, dict.fromkeys(feeds, _TOKENS), ["logits"], dynamo=True, opset=18
    )


def distilgpt2(path: Path) -> None:
    _decoder(path, "distilbert/distilgpt2", zoo.MODELS["distilgpt2"], dynamo=False, opset=17)


def smollm2(path: Path) -> None:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    _decoder(path, name, zoo.MODELS["smollm2"], dynamo=True, opset=23)


def _decoder(path: Path, name: str, entry: zoo.Entry, **options: Any) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    feeds = entry.feeds(2, 5, 7)
    past = [name for name in feeds if name.startswith("past")]

    def call(ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *kept: Any) -> Any:
        cache = transformers.DynamicCache(list(zip(kept[::2], kept[1::2], strict=True)))
        for layer, keys, values in zip(cache.layers, kept[::2], kept[1::2], strict=True):
            layer.keys, layer.values = keys, values  # not copies that were joined to nothing
        out = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    axes = dict.fromkeys(feeds, _TOKENS) | {"attention_mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in past}
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in past)]
    _export(path, model, call, feeds, axes, outputs, **options)


def _vision(path: Path, model: Any, outputs: Sequence[str], side: int, **options: Any) -> None:
    def call(pixels: torch.Tensor) -> Any:
        out = model(pixels)
        return tuple(out[name] for name in outputs)

    _export(path, model, call, zoo.image(2, 2 * side, 3 * side), _PICTURE, outputs, **options)


def resnet50(path: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    _vision(path, model, ["logits"], 32, dynamo=False, opset=13)


def dinov2(path: Path) -> None:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    _vision(path, model, ["last_hidden_state"], 28, dynamo=False, opset=17)


def detr(path: Path) -> None:
    """The published backbone is timm's, which needs torchvision. This is the same ResNet-50."""
    name = "facebook/detr-resnet-50"
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    weights = load_file(zoo.download(name, "model.safetensors"))
    renamed = {_without_timm(key): value for key, value in weights.items()}
    model = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=renamed
    )
    _vision(path, model, ["logits", "pred_boxes"], 32, dynamo=False, opset=17)


def _without_timm(key: str) -> str:
    renamings: dict[str, Any] = {
        r"model\.(conv|bn)1": r"model.embedder.embedder.\1",
        r"layer(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers",
        r"(conv|bn)(\d)": lambda found: f"layer.{int(found[2]) - 1}.{found[1]}",
        r"downsample\.0": "shortcut.conv",
        r"downsample\.1": "shortcut.bn",
        r"\.conv\.": ".convolution.",
        r"\.bn\.": ".normalization.",
    }
    for pattern, replacement in renamings.items() if "backbone" in key else ():
        key = re.sub(pattern, replacement, key)
    return key


def small(path: Path, name: str, dynamo: bool) -> None:
    """With seeded random weights."""
    torch.manual_seed(0)
    options: dict[str, Any] = {"dynamo": dynamo, "opset": 20 if dynamo else 11}
    if name == "convnext":
        config = transformers.ConvNextConfig(layer_scale_init_value=0.5, num_labels=1000)
        _vision(
            path, transformers.ConvNextForImageClassification(config), ["logits"], 64, **options
        )
    elif name == "bilstm":
        model = small_networks.Tagger()
        _export(path, model, model, zoo.series(2, 9), {"series": _TOKENS}, ["tags"], **options)
    else:
        model = {"unet": small_networks.UNet, "yolo": small_networks.Detector}[name]()
        _export(path, model, model, zoo.image(2, 64, 96), _PICTURE, ["out"], **options)
