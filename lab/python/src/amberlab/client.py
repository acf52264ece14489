"""The connection to `amberlab serve`. It reads the same variables as the command does."""

import functools
import ipaddress
import json
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import anyio
import httpx

from amberlab.errors import ConfigError, FrozenError, Json, LabError, RefusedError

# Seconds. A stream has pings, so only a server that has gone is silent for this long.
SILENCE = 600.0


@dataclass(frozen=True)
class Server:
    """Where the lab is, and the key to it."""

    url: str
    key: str = field(repr=False)
    ca_file: str = ""

    @classmethod
    def from_environment(cls, env: Mapping[str, str] = os.environ) -> Self:
        url, key = env.get("AMBERLAB_URL", "").strip().rstrip("/"), env.get("AMBERLAB_KEY", "").strip()
        if not url or not key:
            raise ConfigError(
                "reach the lab: AMBERLAB_URL and AMBERLAB_KEY must both be set "
                "(start `amberlab serve`, and make a key with `amberlab keys create --role researcher`)"
            )
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("reach the lab: AMBERLAB_KEY is not a key (give the one line that `keys create` printed)")
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo or parsed.query:
            raise ConfigError("reach the lab: AMBERLAB_URL is not an address (write one such as http://127.0.0.1:7420)")
        if parsed.scheme == "http" and not _is_loopback(parsed.host) and env.get("AMBERLAB_PLAIN_HTTP") != "1":
            raise ConfigError(
                f"reach the lab: http:// would send the key to {parsed.host} in the clear "
                "(use https://, or set AMBERLAB_PLAIN_HTTP=1)"
            )
        return cls(url, key, env.get("AMBERLAB_CA_FILE", ""))

    def options(self) -> dict[str, Any]:
        """Returns the arguments for either of httpx's clients."""
        return {
            "base_url": self.url + "/api/v1",
            "headers": {"Authorization": "Bearer " + self.key},
            "verify": _trusted(self.ca_file),
            # A proxy's loopback is not ours.
            "trust_env": not _is_loopback(httpx.URL(self.url).host),
            "limits": httpx.Limits(max_connections=None),
        }


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@functools.cache
def _trusted(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        raise ConfigError(f"read AMBERLAB_CA_FILE {ca_file}: {error} (name a file of PEM certificates)") from None


def refusal(doing: str, body: Json) -> RefusedError:
    """Returns the exception for one of the server's errors."""
    kind = FrozenError if body.get("code") == "frozen" else RefusedError
    return kind(f"{doing}: {body.get('message')}", body)


class Client:
    """Makes requests, from one event loop. Its maker closes it."""

    def __init__(self, server: Server | None = None) -> None:
        self.server = server or Server.from_environment()
        self._http = httpx.AsyncClient(**self.server.options())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._http.aclose()

    @asynccontextmanager
    async def stream(
        self,
        doing: str,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        *,
        query: Json | None = None,
        patience: float = SILENCE,
    ) -> AsyncIterator[httpx.Response]:
        """Yields a successful answer. Only a 429, which did nothing, is tried again, for up to `patience` seconds."""
        kind = "application/json" if isinstance(body, dict) else "application/octet-stream"
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {} if body is None else {"Content-Type": kind}
        timeout = httpx.Timeout(patience + SILENCE, connect=30)
        deadline = anyio.current_time() + patience
        try:
            while True:
                async with self._http.stream(
                    method, path, content=content, params=query, headers=headers, timeout=timeout
                ) as answer:
                    if answer.is_success:
                        yield answer
                        return
                    if answer.status_code != httpx.codes.TOO_MANY_REQUESTS or anyio.current_time() >= deadline:
                        raise refusal(doing, await _error_of(answer))
                await anyio.sleep(1)
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            raise LabError(f"{doing}: {self.server.url}: {cause} (check that `amberlab serve` runs there)") from error

    async def call(
        self,
        doing: str,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        *,
        query: Json | None = None,
        patience: float = SILENCE,
    ) -> Any:
        """Returns an answer's JSON, or None if it has no body."""
        async with self.stream(doing, method, path, body, query=query, patience=patience) as answer:
            content = await answer.aread()
        try:
            return json.loads(content) if content else None
        except ValueError:
            raise LabError(f"{doing}: {self.server.url} did not answer with JSON (check AMBERLAB_URL)") from None


async def _error_of(answer: httpx.Response) -> Json:
    try:
        body = json.loads(await answer.aread())
    except ValueError:
        body = None
    if isinstance(body, dict) and "code" in body:
        return body
    return {
        "message": f"the answer was {answer.status_code} {answer.reason_phrase}, not the lab's (check AMBERLAB_URL)"
    }
