"""Variables that look like settings and are none. A slip in one must not leave a server open."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from transom_service.settings import Settings

_PREFIX = "TRANSOM_"
_CLIENT_KEY = "API_KEY"
_SERVER_KEYS = ("TRANSOM_API_KEYS", "TRANSOM_NAMED_KEYS")
_KNOWN = {*map(str.upper, Settings.model_fields), "AUTO_BACKENDS", "ISA", "OPENCL_PATH"}
_OTHERS = re.compile(
    r"TEST_.*|FUZZ_SECONDS|MODELS"  # the tests' and the benchmarks'
    r"|(.*_)?(SERVICE_HOST|SERVICE_PORT(_.*)?|PORT_\d+_(TCP|UDP|SCTP)(_.*)?)"  # Kubernetes'
)
_SECRET = re.compile(r"(?!SSL|TLS).*(KEY|TOKEN)")


class Stray(NamedTuple):
    """What to say of a variable. It never has the value, which may be a key."""

    message: str
    is_fatal: bool


def find_strays(settings: Settings, environment: Mapping[str, str]) -> Iterator[Stray]:
    """Fatal are a setting's misspelling, and a misspelt key that leaves the server open."""
    is_open = not (settings.all_keys or settings.allow_anonymous)
    for variable, value in sorted(environment.items()):
        full = variable.upper()
        name, is_ours = full.removeprefix(_PREFIX), full.startswith(_PREFIX)
        if _OTHERS.fullmatch(name) or value.startswith("tcp://"):
            continue
        is_key = _SECRET.match(name) if is_ours else _nearest(full, _SERVER_KEYS, 0.9)
        if is_open and is_key and (value or full in _SERVER_KEYS):
            yield Stray(
                f"{variable} is {'not read by the server' if value else 'empty'}, "
                f"which leaves it open; put keys in {' or '.join(_SERVER_KEYS)}, "
                "or pass --allow-anonymous",
                is_fatal=name not in (*_KNOWN, _CLIENT_KEY),  # those can be meant, on loopback
            )
        elif is_ours and value and name not in _KNOWN and name != _CLIENT_KEY:
            meant = _nearest(name, _KNOWN, 0.7)
            hint = f"; did you mean {_PREFIX}{meant}?" if meant else ""
            is_slip = _nearest(name, _KNOWN, 0.85) and not name.startswith(_CLIENT_KEY)
            yield Stray(f"{variable} is not a setting{hint}", bool(is_slip))


def _nearest(name: str, known: Collection[str], likeness: float) -> str | None:
    """Swapped letters count too, though they change much of a short name."""
    swapped = [each for each in known if sorted(each) == sorted(name)]
    return next(iter(swapped or difflib.get_close_matches(name, known, 1, likeness)), None)
