"""Coverage-guided fuzzing of every parser. The arguments are libFuzzer's: a corpus folder first."""

import sys

import atheris

with atheris.instrument_imports(
    include=["transom", "transom_service"], enable_loader_override=False
):
    import transom.graph.onnx.convert  # noqa: F401 - otherwise loaded too late to instrument
    from support.fuzzing import application, assert_survives

with application() as send:
    atheris.Setup(sys.argv, lambda data: assert_survives(send, data))
    atheris.Fuzz()
