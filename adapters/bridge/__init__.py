"""What the framework adapters share.

Users need two names from here: `declare` says what one of a framework's tools does, and
`current_effect` gives such a tool its key. The rest is for writing an adapter:

1. `adopt` each of the framework's tools, if possible before the run is opened, since opening
   recovers. A ledger's own tool needs no adopting: offer its name, description and schema.
2. Make each call as a `calls.FrameworkCall`, under a `call_id`, and pass the `CallResult` on.
   Give it a `send` that holds that call's context. On closing the run, `release` it.
3. Offer the controls in `ledger.controls`, and carry them out with its `steer` or `asteer`.
4. Between turns, give the model what `run.take_notice()` returns. If the history is kept
   elsewhere, `run.hand_over` each effect once its answer is safe there.

No adapter commits unasked. Where the run can hold the history itself, `conversation.Conversation`
does most of this.
"""

from ledger.adapters.bridge.declared import Declared, adopt, current_effect, declare, release

__all__ = ["Declared", "adopt", "current_effect", "declare", "release"]
