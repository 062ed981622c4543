"""Calling over gRPC: with Triton's messages, or frame by frame over a bare connection."""

import contextlib
import socket

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

from support.server import PATIENCE

SERVICE = "/inference.GRPCInferenceService"
INFER = f"{SERVICE}/ModelInfer"
OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # so that each channel is a connection
]
DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM, END_HEADERS = 1, 4
_FIELDS = {str: "string_param", bool: "bool_param", int: "int64_param", float: "double_param"}


def channel_to(server):
    return grpc.insecure_channel(server.grpc_address, OPTIONS)


def request_of(model, arrays, parameters=None):
    """A request to infer, with raw contents."""
    request = service_pb2.ModelInferRequest(model_name=model)
    for name, x in arrays.items():
        request.inputs.add(name=name, datatype=np_to_triton_dtype(x.dtype), shape=x.shape)
        request.raw_input_contents.append(x.tobytes())
    for key, value in (parameters or {}).items():
        setattr(request.parameters[key], _FIELDS[type(value)], value)
    return request


def inferring(channel):
    """What sends a request, or any bytes."""
    return channel.unary_unary(
        INFER,
        lambda sent: sent if isinstance(sent, bytes) else sent.SerializeToString(),
        service_pb2.ModelInferResponse.FromString,
    )


def arrays_of(reply):
    return [
        np.frombuffer(raw, triton_to_np_dtype(each.datatype)).reshape(each.shape)
        for each, raw in zip(reply.outputs, reply.raw_output_contents, strict=True)
    ]


@contextlib.contextmanager
def refused(status, code, words=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    error = caught.value
    assert (error.code().name, dict(error.trailing_metadata()).get("transom-code")) == (
        status,
        code,
    )
    assert words in error.details()


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def opening(stream, path=INFER, **more):
    """A call's headers."""
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
    fields |= {"content-type": "application/grpc", "te": "trailers", **more}
    block = (b"\0%c%s%c%s" % (len(k), k.encode(), len(v), v.encode()) for k, v in fields.items())
    return frame(HEADERS, END_HEADERS, stream, b"".join(block))


def prefixed(message, size=None):
    return b"\0" + (len(message) if size is None else size).to_bytes(4) + message


PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0)


def connect(server, start=PREFACE):
    host, port = server.grpc_address.split(":")
    connection = socket.create_connection((host, int(port)), PATIENCE)
    connection.sendall(start)
    return connection


def wait_for_close(connection):
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(1 << 16):
            pass
