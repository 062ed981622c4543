"""The two clients. They differ only in how they wait."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Coroutine, Generator, Mapping
from time import sleep
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeAlias, TypeVar, cast

import anyio
import httpx

from transom.core.tensor import Tensor
from transom.errors import InvalidParamsError
from transom.formats.media import Format
from transom.runtime.verdict import Verdict
from transom_client import calls, stored
from transom_client.graphs import GraphHandle, Source
from transom_client.wire import Answer, Message, Outcome, Result, Session, Steps

Arguments = ParamSpec("Arguments")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)
Call: TypeAlias = Callable[Concatenate[Session, Arguments], Steps[Result]]

_CONNECT_SECONDS = 10
_CONNECTIONS = 100
_IDLE_SECONDS = 30
"""Idle connections expire before the server's do, so that none is closed as it is reused."""


class _Base(Generic[Http]):
    _http_type: type[Http]

    def __init__(
        self,
        url: str | httpx.URL = "http://localhost:8000",
        api_key: str | None = None,
        *,
        timeout: float | None = 120,
        retries: int = 4,
        **httpx_options: Any,
    ) -> None:
        """`timeout` is the longest silence to wait through, in seconds.

        A 503 or a dropped connection is tried again up to `retries` times, after growing pauses.
        Other keywords, such as `verify`, `proxy` and `transport`, go to httpx.
        """
        self._headers = {b"authorization": _bearer(api_key)} if api_key else {}
        self._options = {
            "base_url": _base_url(str(url)),
            "timeout": httpx.Timeout(timeout, connect=_CONNECT_SECONDS, pool=None),
            "limits": httpx.Limits(
                max_connections=_CONNECTIONS,
                max_keepalive_connections=_CONNECTIONS,
                keepalive_expiry=_IDLE_SECONDS,
            ),
            **httpx_options,
        }
        self._by_process: dict[int, Http] = {}
        self._session = Session(str(self._http.base_url.copy_with(userinfo=b"")), retries)

    @property
    def _http(self) -> Http:
        """A forked child gets its own, or it would read the replies on its parent's connections."""
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(process, self._open())

    def _open(self) -> Http:
        http = self._http_type(**self._options)
        http.headers.update({"accept": Format.MSGPACK, "accept-encoding": "identity"})
        http.headers.update(self._headers)
        return http

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._session.url!r})"


def _base_url(text: str) -> httpx.URL:
    """The errors leave the text out, since it may hold a password."""
    hint = "write it like http://localhost:8000, with any path that a proxy puts in front"
    try:
        url = httpx.URL(text.strip() if "://" in text else f"http://{text.strip()}")
    except httpx.InvalidURL as error:
        raise InvalidParamsError(f"the server's URL cannot be read: {error}", hint) from None
    if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
        raise InvalidParamsError("the server's URL is not http or https, a host and a path", hint)
    return url


def _bearer(key: str) -> bytes:
    if not isinstance(key, str) or not key.strip().isprintable():
        raise InvalidParamsError("the API key is not one line of text", "give one key, as a str")
    return f"Bearer {key.strip()}".encode()


def _blocking(call: Call[Arguments, Result]) -> Callable[Concatenate[Client, Arguments], Result]:
    @functools.wraps(call)
    def method(client: Client, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return client._perform(call(client._session, *args, **kwargs))

    return method


def _awaitable(
    call: Call[Arguments, Result],
) -> Callable[Concatenate[AsyncClient, Arguments], Coroutine[Any, Any, Result]]:
    @functools.wraps(call)
    async def method(
        client: AsyncClient, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        return await client._perform(call(client._session, *args, **kwargs))

    return method


class Client(_Base[httpx.Client]):
    """Calls a server. Threads and forked children may share one."""

    _http_type = httpx.Client

    run = _blocking(calls.run)
    validate = _blocking(calls.validate)
    constant = _blocking(calls.constant)
    kernels = _blocking(calls.kernels)
    describe = _blocking(calls.describe)
    devices = _blocking(calls.devices)
    tensors = _blocking(stored.tensors)
    graphs = _blocking(stored.graphs)
    names = _blocking(stored.names)
    set_name = _blocking(stored.set_name)
    delete_graph = _blocking(stored.delete_graph)
    delete_tensor = _blocking(stored.delete_tensor)

    def graph(self, source: Source, *, name: str | None = None) -> RemoteGraph:
        """Upload a `Graph` or a file, binding any `name` to it; or find a graph by id or name."""
        return RemoteGraph(self, source, name)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _perform(self, steps: Steps[Result]) -> Result:
        try:
            message = next(steps)
            while True:
                message = steps.send(self._exchange(message))
        except StopIteration as finished:
            return cast(Result, finished.value)

    def _exchange(self, message: Message) -> Outcome:
        if message.pause:
            sleep(message.pause)
        content = message.stream() if message.body else None
        try:
            with self._http.stream(
                message.method, message.path, content=content, headers=message.headers()
            ) as response:
                answer = Answer(response)
                for piece in response.iter_bytes():
                    answer.add(piece)
        except httpx.RequestError as failure:
            return failure
        return answer


class AsyncClient(_Base[httpx.AsyncClient]):
    """`Client` for async code: the same methods, awaited."""

    _http_type = httpx.AsyncClient

    run = _awaitable(calls.run)
    validate = _awaitable(calls.validate)
    constant = _awaitable(calls.constant)
    kernels = _awaitable(calls.kernels)
    describe = _awaitable(calls.describe)
    devices = _awaitable(calls.devices)
    tensors = _awaitable(stored.tensors)
    graphs = _awaitable(stored.graphs)
    names = _awaitable(stored.names)
    set_name = _awaitable(stored.set_name)
    delete_graph = _awaitable(stored.delete_graph)
    delete_tensor = _awaitable(stored.delete_tensor)

    def graph(self, source: Source, *, name: str | None = None) -> AsyncRemoteGraph:
        """As `Client.graph`. The upload happens when the result is awaited, or first run."""
        return AsyncRemoteGraph(self, source, name)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _perform(self, steps: Steps[Result]) -> Result:
        try:
            message = next(steps)
            while True:
                message = steps.send(await self._exchange(message))
        except StopIteration as finished:
            return cast(Result, finished.value)

    async def _exchange(self, message: Message) -> Outcome:
        if message.pause:
            await anyio.sleep(message.pause)
        content = message.stream_async() if message.body else None
        try:
            async with self._http.stream(
                message.method, message.path, content=content, headers=message.headers()
            ) as response:
                answer = Answer(response)
                async for piece in response.aiter_bytes():
                    answer.add(piece)
        except httpx.RequestError as failure:
            return failure
        return answer


class RemoteGraph(GraphHandle):
    """A graph on a server, with its `id`, `inputs` and `outputs`."""

    def __init__(self, client: Client, source: Source, name: str | None = None) -> None:
        super().__init__(client._session, source, name)
        self._client = client
        client._perform(self._open())

    def run(self, inputs: Mapping[str, Any], /, **options: Any) -> dict[str, Tensor]:
        """The outputs by name, as from `Graph.run`."""
        return self._client._perform(self._run(inputs, options))

    def validate(self, inputs: Mapping[str, Any], /, **options: Any) -> Verdict:
        """The server's verdict, as from `Graph.validate`."""
        return self._client._perform(self._validate(inputs, options))


class AsyncRemoteGraph(GraphHandle):
    """A graph on a server. It has its `id`, `inputs` and `outputs` once it is awaited or run."""

    def __init__(self, client: AsyncClient, source: Source, name: str | None = None) -> None:
        super().__init__(client._session, source, name)
        self._client = client

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._client._perform(self._open()).__await__()
        return self

    async def run(self, inputs: Mapping[str, Any], /, **options: Any) -> dict[str, Tensor]:
        """The outputs by name, as from `Graph.run`."""
        return await self._client._perform(self._run(inputs, options))

    async def validate(self, inputs: Mapping[str, Any], /, **options: Any) -> Verdict:
        """The server's verdict, as from `Graph.validate`."""
        return await self._client._perform(self._validate(inputs, options))
