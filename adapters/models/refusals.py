"""What a server's error says. Few servers have a code for an overflow, so it is told by words."""

import re
from collections.abc import Iterator

_FIELDS = ("error", "code", "type", "message", "detail", "metadata", "raw")
"""Others may quote the request. OpenRouter puts the error of the real provider in the last two."""

_OVERFLOWS = (
    r"context[ _](length|window|size)[ _](has been )?exceeded",  # OpenAI's code, llama.cpp, Z.ai
    r"max(imum)? (context|prompt|model) length",  # vLLM, OpenRouter, Mistral, Ollama, xAI
    r"exceeds? (the )?(available )?context (window|size|limit|length)",  # Responses, llama.cpp
    r"(prompt|input) (is )?too long|input tokens exceeded",  # Anthropic, Bedrock
    r"(longer|greater) than the (model's )?context length",  # SGLang, LM Studio
    r"context length of only",  # LM Studio
    r"reduce the length of the messages",  # Groq, Cerebras
    r"maximum number of tokens allowed",  # Gemini
    r"too many tokens: ",  # Cohere
    r"exceeded model token limit",  # Moonshot
    r"range of input length should be",  # Alibaba
    r"`max_new_tokens` must be <=",  # Text Generation Inference, Together
)


def words_of(error: object) -> str:
    return " ".join(_texts(error))


def is_overflow(error: object, status: int) -> bool:
    """Whether a shorter prompt is the cure. A rate limit may speak of tokens too."""
    if status in (413, 429):
        return status == 413
    return re.search("|".join(_OVERFLOWS), words_of(error), re.IGNORECASE) is not None


def _texts(error: object) -> Iterator[str]:
    if isinstance(error, str):
        yield error[:500]
    elif isinstance(error, dict):
        yield from _texts([error.get(name) for name in _FIELDS])
    elif isinstance(error, list):
        for each in error:
            yield from _texts(each)
