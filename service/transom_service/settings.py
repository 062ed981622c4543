"""The server's settings. Each is a flag of `transom serve` and a TRANSOM_* variable."""

from __future__ import annotations

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ByteSize, Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from transom.core.control_groups import memory_limit
from transom.core.ids import is_id
from transom.errors import quote
from transom.formats.allowance import DEFAULT_BODY_BYTES, DEFAULT_LIST_BYTES
from transom.graph import MAX_NODES
from transom.ops.registry import KERNELS
from transom.runtime.planner import Limits

Bytes = Annotated[ByteSize, Field(gt=0)]
"""A size, written as a number of bytes or like 512MiB."""
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

Words = Annotated[list[str], NoDecode]
"""Given by repeating the flag, or separated by commas."""

TEMPORARY_STORE = ":temporary:"
GRAPH_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")

_DEFAULT_PORT = 8000
_DEFAULT_MODEL_BYTES = 8 << 30
_HOST_PATTERN = re.compile(r"\*|(\*\.)?[\w.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*", re.ASCII)
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?", re.ASCII)
_DEFAULT_ORIGIN_PORT = re.compile(r"(?<=^http://)(.*):80$|(?<=^https://)(.*):443$")
_NAMED_KEY = re.compile(r"([\w.@-]{1,64})(:run)?=(\S.*)", re.ASCII)
_MISSPELT_STORE = re.compile(r":|temp\w*:$|(s3|https?|file):(?!//)", re.IGNORECASE)
_JOB_LIMITS = Limits()


class Key(NamedTuple):
    name: str
    secret: str
    runs_only: bool = False


class Settings(BaseSettings):
    """A field's docstring is its help text."""

    model_config = SettingsConfigDict(
        env_prefix="TRANSOM_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=_DEFAULT_PORT, ge=0, le=65535)
    """The port to listen on."""
    grpc_port: int | None = Field(default=None, ge=0, le=65535)
    """A second port, for the Open Inference Protocol over gRPC. It needs transom[grpc]."""
    workers: int = Field(default=1, ge=1, le=1024)
    """Server processes, which share the port, the threads and the memory budget."""
    threads: int | None = Field(default=None, ge=1)
    """Compute threads over all workers. By default, as many as the CPU limit allows."""
    warm_up: bool = True
    """Open every device and build its programs before reporting ready."""
    require_gpu: bool = False
    """Exit without turning ready unless a GPU, or another real accelerator, passes its check."""
    store: str | None = None
    """A directory, an S3 URL or :temporary:, for uploads. By default, $XDG_DATA_HOME/transom."""
    graph: Words = []
    """NAME=FILE: serve an ONNX file, or a graph in JSON or msgpack, by name. Repeat it for more."""
    api_keys: Annotated[list[SecretStr], NoDecode] = []
    """Bearer keys, separated by commas. Use the variable, since others can see a command line."""
    named_keys: Annotated[list[SecretStr], NoDecode] = []
    """More keys, as NAME=KEY, or NAME:run=KEY for one that may only run. The log shows the name."""
    allow_anonymous: bool = False
    """Listen beyond loopback although there are no keys."""
    allowed_hosts: Words = []
    """Host names to answer to beside localhost, such as api.example.com or *.example.com."""
    cors_origins: Words = []
    """Other sites whose pages may use the server, such as https://app.example.com."""
    forwarded_allow_ips: Words = []
    """Proxies, by address or network, whose X-Forwarded-For says who the client is."""
    ssl_certfile: str | None = None
    """A PEM file with the certificate and its chain. The server then speaks only HTTPS."""
    ssl_keyfile: str | None = None
    """A PEM file with the private key, unless that is in the certificate's file."""
    ssl_keyfile_password: SecretStr | None = None
    """The private key's password. Use the variable, since others can see a command line."""
    ssl_ca_certs: str | None = None
    """A PEM file with the authorities that sign clients' certificates."""
    ssl_cert_reqs: int = Field(default=0, ge=0, le=2)
    """2 requires a certificate of every client, and 1 checks any that is shown."""
    ssl_ciphers: str | None = None
    """An OpenSSL cipher list for TLS 1.2. By default, Python's."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """info logs every request but the probes, debug those too, and warning only the 5xx."""

    max_body_bytes: Bytes = ByteSize(DEFAULT_BODY_BYTES)
    """The largest request body, before and after decompression."""
    max_model_bytes: Bytes | None = None
    """The largest ONNX upload, with its data. By default, max_body_bytes if set, else 8 GiB."""
    max_list_bytes: Bytes = ByteSize(DEFAULT_LIST_BYTES)
    """How much of a body may be lists of numbers rather than bytes."""
    max_output_bytes: Bytes = ByteSize(_JOB_LIMITS.output_bytes)
    """The most that a job's outputs may take, and likewise its live intermediates."""
    max_ops: int = Field(default=_JOB_LIMITS.ops, gt=0)
    """The most arithmetic operations in one job."""
    max_graph_nodes: int = Field(default=MAX_NODES, ge=1)
    """The most nodes in a graph, with those of the graphs inside it."""
    max_store_bytes: Bytes = ByteSize(16 << 30)
    """The most that the default or a temporary store holds. Others are bounded by their disk."""
    cache_bytes: Bytes | None = None
    """For loaded and packed weights, over all workers. By default, 3/8 of the memory limit."""
    max_waiting: int = Field(default=1024, ge=1)
    """Jobs that may wait in each worker's queue."""
    max_connections: int = Field(default=10_000, ge=1)
    """Connections to each worker; fewer if the limit on open files is low."""
    memory_budget: Bytes | None = None
    """Memory for all requests in flight, over all workers. By default, half the memory limit."""
    deadline_seconds: Seconds = 60
    """The longest that a job may take, queueing included."""
    body_timeout_seconds: Seconds = 30
    """How long a request's body or its reply may stall."""
    header_timeout_seconds: Seconds = 10
    """How long a request's headers may take to arrive."""
    keep_alive_seconds: int = Field(default=620, ge=1)
    """How long an idle connection stays open. It must be longer than any proxy keeps one."""
    drain_seconds: Seconds = 25
    """How long accepted work may go on after SIGTERM. The process is gone 4 seconds later."""

    @field_validator("port", "grpc_port", mode="before")
    @classmethod
    def _ignore_service_link(cls, value: Any, info: ValidationInfo) -> Any:
        """Kubernetes sets these to tcp://... for a Service called transom or transom-grpc."""
        is_link = isinstance(value, str) and value.startswith("tcp://")
        return cls.model_fields[str(info.field_name)].default if is_link else value

    @field_validator("store")
    @classmethod
    def _check_store(cls, value: str | None) -> str | None:
        """A slip in the other two forms would make a directory of that name."""
        if value and value != TEMPORARY_STORE and _MISSPELT_STORE.match(value):
            raise ValueError(f"write {TEMPORARY_STORE}, s3://BUCKET/PREFIX or ./DIRECTORY")
        return value

    @field_validator("log_level", mode="before")
    @classmethod
    def _fold_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("api_keys", "named_keys", mode="before")
    @classmethod
    def _split_keys(cls, value: Any) -> list[str]:
        keys = _split(value)
        if value and not keys:
            raise ValueError("it is set, but holds no key")
        return keys

    @field_validator("api_keys")
    @classmethod
    def _check_plain_keys(cls, keys: list[SecretStr]) -> list[SecretStr]:
        for number, key in enumerate(keys, 1):
            if ":run=" in key.get_secret_value():
                raise ValueError(
                    f"entry {number} would be one key with full rights; "
                    "NAME:run=KEY belongs in TRANSOM_NAMED_KEYS"
                )
        return keys

    @field_validator("named_keys")
    @classmethod
    def _check_named_keys(cls, entries: list[SecretStr], info: ValidationInfo) -> list[SecretStr]:
        """The errors quote nothing, since any part of a wrong entry may be a key."""
        secrets = {key.get_secret_value() for key in info.data.get("api_keys", ())}
        for number, entry in enumerate(entries, 1):
            match = _NAMED_KEY.fullmatch(entry.get_secret_value())
            if not match or not match[3].strip("="):  # or base64's padding would be the key
                raise ValueError(
                    f"write entry {number} as NAME=KEY or NAME:run=KEY, "
                    "with a name of up to 64 letters, digits and _.@-"
                )
            if match[3] in secrets:
                raise ValueError(f"entry {number} repeats a key, which can have only one name")
            secrets.add(match[3])
        return entries

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _check_hosts(cls, value: Any) -> list[str]:
        hosts = [host.lower().strip("[]") for host in _split(value)]
        if wrong := [host for host in hosts if not _HOST_PATTERN.fullmatch(host)]:
            raise ValueError(f"write NAME or *.NAME, without scheme or port, not {quote(wrong[0])}")
        return hosts

    @field_validator("forwarded_allow_ips", mode="before")
    @classmethod
    def _check_proxies(cls, value: Any) -> list[str]:
        """uvicorn would take a mistake for a name that matches nothing."""
        return [each if each == "*" else str(ipaddress.ip_network(each)) for each in _split(value)]

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _check_origins(cls, value: Any) -> list[str]:
        """They are compared as text, so spell them as a browser does."""
        origins = [origin.lower().removesuffix("/") for origin in _split(value)]
        if wrong := [origin for origin in origins if not _ORIGIN.fullmatch(origin)]:
            raise ValueError(f"write SCHEME://HOST[:PORT], not {quote(wrong[0])}")
        return [_DEFAULT_ORIGIN_PORT.sub(r"\1\2", origin) for origin in origins]

    @field_validator("graph", mode="before")
    @classmethod
    def _check_graph_names(cls, value: Any) -> list[str]:
        entries: list[str] = _split(value) if isinstance(value, str) else value
        names = set()
        for name, _, file in (entry.partition("=") for entry in entries):
            if not file:
                raise ValueError(f"write NAME=FILE, not {quote(name)}")
            if fault := name_fault(name):
                raise ValueError(fault)
            if name in names:
                raise ValueError(f"two graphs are called {name}")
            names.add(name)
        return entries

    @property
    def all_keys(self) -> list[Key]:
        """Those of `api_keys` are named by their place."""
        plain = (key.get_secret_value() for key in self.api_keys)
        named = (_NAMED_KEY.fullmatch(key.get_secret_value()) for key in self.named_keys)
        return [
            *(Key(f"key-{number}", secret) for number, secret in enumerate(plain, 1)),
            *(Key(match[1], match[3], bool(match[2])) for match in named if match),
        ]

    @property
    def ignores_store_limit(self) -> bool:
        is_bounded = not self.store or self.store == TEMPORARY_STORE
        return "max_store_bytes" in self.model_fields_set and not is_bounded

    @property
    def graph_files(self) -> dict[str, Path]:
        pairs = (entry.partition("=") for entry in self.graph)
        return {name: Path(file).expanduser() for name, _, file in pairs}

    @property
    def largest_model_bytes(self) -> int:
        is_limited = "max_body_bytes" in self.model_fields_set
        return self.max_model_bytes or (self.max_body_bytes if is_limited else _DEFAULT_MODEL_BYTES)

    @property
    def derived_cache_bytes(self) -> int:
        """A worker's room for packed weights and device copies, but for those of mapped weights."""
        return (self.cache_bytes or memory_limit() * 3 // 8) // self.workers // 3

    @property
    def loaded_cache_bytes(self) -> int:
        """A worker's room for stored tensors and graphs."""
        return 2 * self.derived_cache_bytes

    @property
    def job_limits(self) -> Limits:
        return Limits(self.max_output_bytes, self.max_ops)

    @property
    def worker_budget_bytes(self) -> int:
        return (self.memory_budget or memory_limit() // 2) // self.workers


def name_fault(name: str) -> str | None:
    """Why a graph cannot be given this name, if so."""
    if not GRAPH_NAME.fullmatch(name):
        return f"a name is a letter or digit and up to 63 more or _.-, which {quote(name)} is not"
    if name.lower() in (*KERNELS, "validate") or is_id(name.lower()):
        return f"{name} is a kernel, 'validate' or an id, and so cannot be a graph's name"
    return None


def _split(value: str | list[str]) -> list[str]:
    text = value if isinstance(value, str) else ",".join(value)
    return [entry.strip() for entry in text.split(",") if entry.strip()]
