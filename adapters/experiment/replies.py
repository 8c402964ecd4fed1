"""A model whose replies are logged, so that none is paid for twice."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from hashlib import sha256

from ledger import ModelError, Run, TypedEvent
from ledger.agent import Model, Prompt, Reply, ToolCall
from ledger.flow import Flow, Invoke, blocking, is_async


class Replied(TypedEvent, kind="ledger.experiment.replied", rewinds=False):
    """`prompt` is a digest. `reply` is JSON text, which keeps its keys in their order."""

    trial: str
    prompt: str
    reply: str
    seconds: float


class LoggedModel:
    """Answers one trial's prompts from the log if it can, and otherwise asks the model.

    Attributes:
        saved_seconds: How long the model once took over the replies that came from the log.
    """

    def __init__(self, model: Model, log: Run, trial: str, known: Mapping[str, Replied]) -> None:
        self._model, self._log, self._trial, self._known = model, log, trial, known
        self.saved_seconds = 0.0

    def reply(self, prompt: Prompt, /) -> Reply:
        asked = [prompt.turn, prompt.system, list(prompt.messages), list(map(vars, prompt.tools))]
        digest = sha256(json.dumps(asked).encode()).hexdigest()
        if logged := self._known.get(digest):
            self.saved_seconds += logged.seconds
        else:
            started = time.monotonic()
            text = _as_text(_ask(self._model, prompt))
            seconds = time.monotonic() - started
            logged = Replied(trial=self._trial, prompt=digest, reply=text, seconds=seconds)
            self._log.log(logged)
        # A new reply is read back too, so that a resumed trial cannot differ by how it was stored.
        fields = json.loads(logged.reply)
        return Reply(**fields | {"calls": [ToolCall(**each) for each in fields["calls"]]})


@blocking
def _ask(model: Model, prompt: Prompt) -> Flow[Reply]:
    reply, error = yield Invoke(partial(model.reply, prompt), is_async(model.reply))
    if error is not None:
        raise error
    if not isinstance(reply, Reply):
        raise ModelError(f"{type(model).__name__} must return a Reply, not {type(reply).__name__}.")
    return reply


def _as_text(reply: Reply) -> str:
    try:
        return json.dumps(asdict(reply))
    except (TypeError, ValueError) as error:
        raise ModelError(f"The model's reply is not JSON: {error}") from error
