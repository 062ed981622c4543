"""Coverage-guided fuzzing of every parser. The arguments are libFuzzer's: a corpus folder first."""

import sys

import atheris

# An editable install's own finder wraps each loader, and atheris would then instrument nothing.
sys.meta_path.sort(key=lambda finder: not isinstance(finder, type))  # Python's own are classes

with atheris.instrument_imports(
    include=["transom", "transom_service"], enable_loader_override=False
):
    import transom.graph.onnx.convert  # noqa: F401 - otherwise loaded too late to instrument
    from support.fuzzing import application, assert_survives
    from transom.formats import json_steps, msgpack, msgpack_steps

# No input is as long as what is otherwise read in steps.
json_steps.WHOLE_BYTES = json_steps.LONGEST_TEXT_BYTES = msgpack.WHOLE_BYTES = 256
json_steps._WINDOW = msgpack.WINDOW_BYTES = msgpack_steps.WINDOW_BYTES = 48

with application() as send:
    atheris.Setup(sys.argv, lambda data: assert_survives(send, data))
    atheris.Fuzz()
