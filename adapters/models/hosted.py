"""What the models behind an official SDK share: clients, both ways of waiting, and errors."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from inspect import iscoroutinefunction
from operator import attrgetter
from typing import Any, ClassVar

from ledger import InvalidValue, ModelError
from ledger.agent import Prompt, Reply
from ledger.extras import require

SILENCE = "(no reply)"
"""Providers refuse an assistant's message that holds nothing."""

_MALFORMED = (AttributeError, TypeError, ValueError)
_ADVICE = {
    401: "Check the API key.",
    403: "Check the API key.",
    404: "Check the model's name and the base URL.",
    413: "Lower the policy's context_tokens.",
}


class Hosted(ABC):
    """A model behind an SDK. The SDK retries rate limits and dropped connections itself.

    Args:
        name: The provider's name for the model.
        base_url: Another server that speaks the same protocol.
        api_key: By default, the one in the SDK's usual environment variable.
        client: One of the SDK's clients, sync or async, in place of those two.
        options: Passed with each request, such as `max_tokens=4000`.
    """

    _provider: ClassVar[str]
    """The name of the SDK's module, and of the extra that installs it."""
    _client_name: ClassVar[str]
    _endpoint: ClassVar[str]
    """The dotted name of the client's method that asks for a reply."""

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        **options: Any,
    ) -> None:
        if not (isinstance(name, str) and name):
            raise InvalidValue(f"A model needs its provider's name for it, not {name!r}.")
        if client is not None and (base_url or api_key):
            raise InvalidValue("Give base_url and api_key to the client, or leave client= out.")
        if base_url and not base_url.startswith(("http://", "https://")):
            raise InvalidValue(f"The base URL must begin with http:// or https://: {base_url!r}")
        if taken := options.keys() & {"model", "messages", "system", "tools", "stream"}:
            raise InvalidValue(f"The loop decides {min(taken)}= itself. Leave it out.")
        self.name, self._options, self._owns_client = name, options, client is None
        self._sdk = require(self._provider, self._provider)
        self._settings = {"base_url": base_url, "api_key": api_key or self._default_key(base_url)}
        self._client = self._connect("") if client is None else client

    def __repr__(self) -> str:
        return f"{self._provider}:{self.name}"

    def reply(self, prompt: Prompt, /) -> Reply:
        if iscoroutinefunction(self._client.close):
            raise ModelError(f"{self} has an async client. Use agent.arun(), or a sync client.")
        with self._errors():
            return self._read(self._ask(self._client, prompt))

    async def areply(self, prompt: Prompt, /) -> Reply:
        if self._owns_client:  # An async client belongs to one event loop, so none is kept.
            async with await asyncio.to_thread(self._connect, "Async") as client:
                return await self._areply(client, prompt)
        if iscoroutinefunction(self._client.close):
            return await self._areply(self._client, prompt)
        # Not in the loop's own executor, where slow replies would starve the store of threads.
        thread = ThreadPoolExecutor(1)
        replied = thread.submit(self.reply, prompt)
        thread.shutdown(wait=False)
        return await asyncio.wrap_future(replied)

    async def _areply(self, client: Any, prompt: Prompt) -> Reply:
        with self._errors():
            return self._read(await self._ask(client, prompt))

    def _ask(self, client: Any, prompt: Prompt) -> Any:
        return attrgetter(self._endpoint)(client)(**self._request(prompt))

    def _connect(self, prefix: str) -> Any:
        with self._errors():
            return getattr(self._sdk, prefix + self._client_name)(**self._settings)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except self._sdk.APIConnectionError as error:
            host = error.request.url.netloc.decode()
            why = str(error.__cause__ or error).rstrip(".")
            raise ModelError(f"{self} gave no answer at {host}: {why}.") from error
        except self._sdk.APIStatusError as error:
            advice = _ADVICE.get(error.status_code, "")
            raise ModelError(f"{self} refused: {error.message[:1000]} {advice}".strip()) from error
        except (getattr(self._sdk, f"{self._client_name}Error"), *_MALFORMED) as error:
            raise ModelError(f"{self} could not be asked: {error}") from error

    def _unreadable(self, response: object) -> ModelError:
        return ModelError(f"{self} sent no reply, but {response!r:.200}. Check the base URL.")

    def _native(self, data: Any) -> Any:
        return {"model": repr(self), "data": data} if data else None

    def _own_native(self, message: Mapping[str, Any]) -> Any:
        """A run may be resumed with another model, to which this one's thinking means nothing."""
        native = message.get("native")
        is_own = isinstance(native, dict) and native.get("model") == repr(self)
        return message["native"]["data"] if is_own else None

    def _default_key(self, base_url: str | None) -> str | None:
        return None

    @abstractmethod
    def _request(self, prompt: Prompt) -> dict[str, Any]: ...

    @abstractmethod
    def _read(self, response: Any) -> Reply: ...


def arguments_of(call: Mapping[str, str]) -> dict[str, Any]:
    """Servers refuse a history with malformed arguments. The call's result says what they were."""
    try:
        arguments = json.loads(call["arguments"])
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}
