"""The largest error of each function against f64, over every f32: `python -m bench.functions`.

It prints the table of docs/floats.md, and fails if a stated bound is broken or if another backend
gives other bits than cpu. PyTorch supplies the f64 values, on a GPU if it has one.
"""

import argparse
import sys

import numpy as np
import torch

import transom

CHUNK = 1 << 26
SMALLEST_NORMAL = 2.0**-126


def _gated(gate):
    return lambda x: x.clamp(min=-1e4) * gate(x)


def _tanh_gate(x):
    return torch.sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3))


def _softplus(x):
    return x.clamp(min=0) + (-x.abs()).exp().log1p()


FUNCTIONS = {
    # The kernel, the true function, and the bound as (ulps, absolute).
    "exp": ("unary", torch.exp, (1, 0)),
    "log": ("unary", torch.log, (1.5, 0)),
    "erf": ("unary", torch.erf, (1.5, 0)),
    "sin": ("unary", torch.sin, (2, 1e-7)),
    "cos": ("unary", torch.cos, (2, 1e-7)),
    "tanh": ("activation", torch.tanh, (3, 0)),
    "sigmoid": ("activation", torch.sigmoid, (3, SMALLEST_NORMAL)),
    "silu": ("activation", _gated(torch.sigmoid), (4, 2e-36)),
    "gelu": ("activation", _gated(lambda x: torch.erfc(-x / 2**0.5) / 2), (4, 2e-7)),
    "gelu_tanh": ("activation", _gated(_tanh_gate), (4, 5e-8)),
    "elu": ("activation", lambda x: torch.where(x > 0, x, x.expm1()), (2, 0)),
    "softplus": ("activation", _softplus, (4, 4 * SMALLEST_NORMAL)),
    "mish": ("activation", _gated(lambda x: _softplus(x).tanh()), (6, 2e-36)),
}
POWER_BOUND = 8, 0
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def errors(got, true, bound):
    """The largest error in ulps, beyond the bound's ulps, and as a share of the whole bound."""
    got, rounded = got.double(), true.float().double()
    is_special = ~rounded.isfinite()
    assert (is_special == ~got.isfinite()).all()
    assert (got.nan_to_num() == rounded.nan_to_num())[is_special].all()
    error = (got - true).abs().masked_fill(is_special, 0)
    size = true.abs().masked_fill(is_special, 1).clamp(min=SMALLEST_NORMAL)
    ulp = torch.exp2((torch.frexp(size).exponent - 24).double())
    past_ulps = (error - bound[0] * ulp).max().item()
    return np.array(
        [(error / ulp).max().item(), past_ulps, (error / (bound[0] * ulp + bound[1])).max().item()]
    )


def measure(stride, backends):
    worst = {name: np.zeros(3) for name in FUNCTIONS}
    out = torch.empty(len(range(0, CHUNK, stride)), pin_memory=DEVICE == "cuda")

    def run(kernel, x, name, backend):
        transom.run(kernel, x, function=name, backend=backend, out=out.numpy())
        return out.to(DEVICE, copy=True)

    for start in range(0, 1 << 32, CHUNK):
        x = np.arange(start, start + CHUNK, stride, np.uint32).view(np.float32)
        wide = torch.from_numpy(x).to(DEVICE).double()
        for name, (kernel, function, bound) in FUNCTIONS.items():
            got, *others = (run(kernel, x, name, backend) for backend in backends)
            for other in others:
                same_bits = got.view(torch.int32) == other.view(torch.int32)
                assert (same_bits | got.isnan() & other.isnan()).all(), name
            worst[name] = np.maximum(worst[name], errors(got, function(wide), bound))
    return worst


def measure_power(count):
    """Over random pairs whose results span f32's range."""
    random = np.random.default_rng(0)
    a = np.exp(random.normal(size=count) * 10 ** random.uniform(-3, 1.3, count))
    a = a.clip(max=1e38).astype(np.float32)
    b = (random.uniform(-100, 88, count) / np.log(a).clip(min=1e-6)).astype(np.float32)
    got, a, b = (torch.from_numpy(x).to(DEVICE) for x in (transom.power(a, b).numpy(), a, b))
    return errors(got, a.double() ** b.double(), POWER_BOUND)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stride", type=int, default=1, help="take only every n-th input")
    parser.add_argument("--also", action="append", default=[], help="a backend to compare with cpu")
    arguments = parser.parse_args()
    worst = measure(arguments.stride, ["cpu", *arguments.also])
    worst["power"] = measure_power(CHUNK // arguments.stride)
    for name, (ulps, beyond, share) in worst.items():
        most_ulps, absolute = FUNCTIONS[name][2] if name in FUNCTIONS else POWER_BOUND
        bound = f"{most_ulps} ulp" + (f" + {absolute:.2g}" if absolute else "")
        found = f"{most_ulps} ulp + {beyond:.2g}" if beyond > 0 else f"{ulps:.2f} ulp"
        print(f"| {name} | {bound} | {found} | {share:.0%} |")
    return int(any(share > 1 for *_, share in worst.values()))


if __name__ == "__main__":
    sys.exit(main())
