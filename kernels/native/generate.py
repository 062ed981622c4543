"""Writes the C++ of every kernel's formulas into a folder. The build runs this."""

import sys
import types
from pathlib import Path


def sources() -> dict[str, str]:
    # The package's own __init__ would import dependencies that a build does not have.
    package = sys.modules["transom"] = types.ModuleType("transom")
    package.__path__ = [str(Path(__file__).parents[1] / "transom")]
    from transom.expr import cpp, maths
    from transom.ops.registry import formulas_by_kernel

    formulas = formulas_by_kernel()
    wide = [code for codes in formulas.values() for code in codes if cpp.gains_from_width(code)]
    return {
        **{f"{name}_formulas.cpp": cpp.unit(codes) for name, codes in formulas.items()},
        "wide.cpp": cpp.unit(wide),
        "maths.h": cpp.header(maths.library()),
    }


def write(folder: Path) -> None:
    """Leaves unchanged files alone, so that they are not compiled again."""
    wanted = sources()
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir():
        if wanted.get(path.name) == path.read_text():
            del wanted[path.name]
        else:
            path.unlink()
    for name, text in wanted.items():
        (folder / name).write_text(text)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
