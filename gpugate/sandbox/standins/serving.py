"""Serves plain methods over gRPC on a Unix socket, without generated stubs."""

import os
from collections.abc import Callable, Mapping
from inspect import isasyncgenfunction
from pathlib import Path
from typing import Any

import grpc

# For each method's name: its request's message class, and a handler that returns or yields messages.
Methods = Mapping[str, tuple[Any, Callable[..., Any]]]


async def serve(socket: Path, services: Mapping[str, Methods]) -> grpc.aio.Server:
    os.umask(0)  # The kubelet may be another user. The machine's folder keeps everyone else out.
    server = grpc.aio.server()
    for service, methods in services.items():
        handlers = {name: _handler(*method) for name, method in methods.items()}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"unix:{socket}")
    await server.start()
    return server


def _handler(request: Any, method: Callable[..., Any]) -> "grpc.RpcMethodHandler[Any, Any]":
    kind = grpc.unary_stream_rpc_method_handler if isasyncgenfunction(method) else grpc.unary_unary_rpc_method_handler
    return kind(method, request.FromString, lambda reply: reply.SerializeToString())
