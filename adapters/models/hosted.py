"""What the models behind an official SDK share: clients, both ways of waiting, and errors."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from inspect import iscoroutinefunction
from operator import attrgetter
from typing import Any, ClassVar

from ledger import ContextOverflow, InvalidValue, ModelError
from ledger.adapters.models.api import Api, BrokenOff, Failed, Json, Unreadable
from ledger.adapters.models.refusals import is_overflow
from ledger.agent import Prompt, Reply
from ledger.extras import require

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
_ADVICE = {
    401: "Check the API key.",
    403: "Check the API key.",
    404: "Check the model's name and the base URL.",
}
_THE_LOOPS = {
    *("model", "messages", "system", "tools", "stream"),
    *("input", "instructions", "previous_response_id", "conversation", "background"),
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
        if taken := options.keys() & _THE_LOOPS:
            raise InvalidValue(f"The loop decides {min(taken)}= itself. Leave it out.")
        self.name, self._options, self._owns_client = name, options, client is None
        self._sdk = require(self._provider, self._provider)
        self._settings = {"base_url": base_url, "api_key": api_key or self._default_key(base_url)}
        self._client = self._connect("") if client is None else client
        self._api, self._has_answered = self._first_api(), False

    def __repr__(self) -> str:
        return f"{self._provider}:{self.name}"

    def reply(self, prompt: Prompt, /) -> Reply:
        if iscoroutinefunction(self._client.close):
            raise ModelError(f"{self} has an async client. Use agent.arun(), or a sync client.")
        apis = [self._api]
        while True:
            with self._errors(), self._trying(apis) as api:
                answer = attrgetter(api.endpoint)(self._client)(**api.request(prompt))
                if isinstance(answer, self._sdk.Stream):
                    with answer as events:
                        answer = list(events)
                return api.read(_plain(answer))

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
        apis = [self._api]
        while True:
            with self._errors(), self._trying(apis) as api:
                answer = await attrgetter(api.endpoint)(client)(**api.request(prompt))
                if isinstance(answer, self._sdk.AsyncStream):
                    async with answer as events:
                        answer = [each async for each in events]
                return api.read(_plain(answer))

    @contextmanager
    def _trying(self, apis: list[Api]) -> Iterator[Api]:
        """Try the last one. If its error points to one not yet tried, add that and do not raise."""
        try:
            yield apis[-1]
        except Exception as error:
            instead = self._instead_of(apis[-1], error)
            if instead is None or instead in apis:
                raise
            apis.append(instead)
        else:
            self._api, self._has_answered = apis[-1], True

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
        except self._sdk.APIStatusError as error:  # In a stream, its status is 200.
            raise self._refusal(error.message, error.body, error.status_code) from error
        except Failed as error:
            raise self._refusal(str(error), error.args[0], 200) from None
        except BrokenOff:
            raise ModelError(f"The reply of {self} broke off, so none of it is used.") from None
        except Unreadable as error:
            sent = f"{error.args[0]!r:.200}"
            raise ModelError(f"{self} sent no reply, but {sent}. Check the base URL.") from None
        except (getattr(self._sdk, f"{self._client_name}Error"), *_MALFORMED) as error:
            raise ModelError(f"{self} could not be asked: {error}") from error

    def _refusal(self, message: str, body: object, status: int) -> ModelError:
        if is_overflow(body, status):
            return ContextOverflow(f"The prompt is too long for {self}: {message[:1000]}")
        return ModelError(f"{self} refused: {message[:1000]} {_ADVICE.get(status, '')}".strip())

    def _default_key(self, base_url: str | None) -> str | None:
        return None

    @abstractmethod
    def _first_api(self) -> Api: ...

    @abstractmethod
    def _instead_of(self, api: Api, error: Exception) -> Api | None:
        """Another way to ask, if the error says that this one will never work."""


def _plain(answer: Any) -> Json | list[Any]:
    """Just what the server sent, with the fields that the SDK does not know."""
    if isinstance(answer, list):
        return [_plain(each) for each in answer]
    if not hasattr(answer, "to_dict"):
        raise Unreadable(answer)
    return dict(answer.to_dict(warnings=False))
