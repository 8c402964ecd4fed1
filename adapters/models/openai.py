"""Which of OpenAI's two APIs to speak to a server."""

import os
import re
from dataclasses import replace

from ledger import InvalidValue, ModelError
from ledger.adapters.models.api import Api
from ledger.adapters.models.chat import STAND_INS, Chat
from ledger.adapters.models.hosted import Hosted
from ledger.adapters.models.refusals import words_of
from ledger.adapters.models.responses import ENCRYPTED, Responses, from_chat

_ONLY_CHAT = {
    *("audio", "frequency_penalty", "function_call", "functions", "logit_bias", "logprobs"),
    *("modalities", "n", "prediction", "presence_penalty", "seed", "stop", "web_search_options"),
}
_ONLY_RESPONSES = {
    *("context_management", "include", "max_output_tokens", "max_tool_calls", "prompt"),
    *("reasoning", "text", "truncation"),
}
_NAMES_RESPONSES = re.compile(r"/responses\b|\bresponses (api|endpoint)|api\.responses\.", re.I)
"""On Chat Completions it is advice to move. On Responses, the model or the key cannot use it."""


class OpenAIModel(Hosted):
    """A model of OpenAI's, or one at a compatible server. Needs the `openai` extra.

    A local server needs only `base_url`, such as "http://localhost:11434/v1". OpenAI itself is
    asked through Responses. Any other server is asked through Chat Completions, until it says to
    use Responses. An option that only one of the two has chooses that one.
    """

    _provider, _client_name = "openai", "OpenAI"

    def _default_key(self, base_url: str | None) -> str | None:
        """The SDK insists on a key, though local servers want none."""
        is_elsewhere = base_url or os.environ.get("OPENAI_BASE_URL")
        return os.environ.get("OPENAI_API_KEY") or ("none" if is_elsewhere else None)

    def _first_api(self) -> Api:
        for_chat, for_responses = self._given(_ONLY_CHAT), self._given(_ONLY_RESPONSES)
        if for_chat and for_responses:
            raise InvalidValue(
                f"Only Chat Completions has {for_chat}=, and only Responses has {for_responses}=. "
                "Leave one out."
            )
        host = getattr(getattr(self._client, "base_url", None), "host", "")
        is_openai = f".{host}".endswith(".api.openai.com")
        # The fields of an `extra_body` cannot be translated, so they are taken to be Chat's.
        if for_responses or (is_openai and not self._given({*_ONLY_CHAT, "extra_body"})):
            return self._responses()
        return self._chat()

    def _instead_of(self, api: Api, error: Exception) -> Api | None:
        status = getattr(error, "status_code", None)
        if status not in (400, 401, 403, 404, 405, 422):
            return None
        words = words_of(getattr(error, "body", None))
        if isinstance(api, Chat):
            if not _NAMES_RESPONSES.search(words):
                missed = {each for each in STAND_INS if each in words}
                return replace(api, required=api.required | missed)
            if option := self._given(_ONLY_CHAT):
                why = f"{self} needs the Responses API, which has no {option}=. Leave it out."
                raise ModelError(f"{why} The server said: {words}") from error
            return self._responses()
        if "encrypted content is not supported" in words.lower():  # A model that does not reason.
            include = [each for each in api.options["include"] if each != ENCRYPTED]
            return replace(api, options={**api.options, "include": include})
        if self._has_answered or self._given(_ONLY_RESPONSES):
            return None
        is_unserved = status in (404, 405) or _NAMES_RESPONSES.search(words)
        return self._chat() if is_unserved else None

    def _given(self, names: set[str]) -> str | None:
        return min((each for each in names if self._options.get(each) is not None), default=None)

    def _chat(self) -> Api:
        return Chat(self.name, self._options)

    def _responses(self) -> Api:
        options = from_chat({key: e for key, e in self._options.items() if e is not None})
        include = list(dict.fromkeys([*options.get("include", ()), ENCRYPTED]))
        return Responses(self.name, options | {"include": include})
