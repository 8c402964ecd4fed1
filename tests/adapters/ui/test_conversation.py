"""The frameworks' own messages read as a conversation, and not as their JSON."""

from pydantic_ai import messages as ai

from ledger import Ledger
from ledger.adapters.bridge.conversation import CallsAsked, Prompted
from ledger.adapters.langgraph.events import Rewound, Value
from ledger.adapters.pydantic_ai.dumps import dump
from ledger.adapters.ui.drawing import Drawing
from ledger.adapters.views import conversation

SAID = [
    ("user", ["Book it."]),
    ("assistant", ["At once.", '→ charge {"order": "7"}']),
    ("tool", ["Charged."]),
]


def read(tmp_path, *messages):
    with Ledger(tmp_path / "agent.db") as ledger, ledger.run("trip") as run:
        for each in messages:
            run.append(each)
        drawing = Drawing(ledger, "trip")
    turns = [
        turn for each in conversation.spoken(drawing.events) for turn in conversation.turns(each)
    ]
    captions = ["".join(line.caption) for line in drawing.lines[1:]]
    return [(each.role, each.parts) for each in turns], captions


def test_pydantic_ai(tmp_path):
    asked, replied, answered = dump(
        [
            ai.ModelRequest([ai.UserPromptPart("Book it.")]),
            ai.ModelResponse([ai.TextPart("At once."), ai.ToolCallPart("charge", {"order": "7"})]),
            ai.ModelRequest([ai.ToolReturnPart("charge", "Charged.")]),
        ]
    )
    said, captions = read(tmp_path, asked, replied, answered, {"amended": [answered]})
    assert said == [*SAID, ("tool, amended", ["Charged."])]
    assert captions[:3] == ["user: Book it.", "assistant: At once.", "tool: Charged."]


def test_openai_agents(tmp_path):
    reply = [
        {"role": "assistant", "content": [{"type": "output_text", "text": "At once."}]},
        {"type": "function_call", "call_id": "1", "name": "charge", "arguments": '{"order": "7"}'},
        {"type": "function_call_output", "call_id": "1", "output": "Charged."},
    ]
    said, captions = read(tmp_path, {"role": "user", "content": "Book it."}, reply)
    assert said == SAID
    assert captions == ["user: Book it.", "assistant: At once."]


def test_any_other_shape_is_shown_as_it_was_logged(tmp_path):
    odd = [None, [], {"parts": []}, {"parts": [1], "kind": "request"}, {"amended": 1}, [1, 2]]
    said, _ = read(tmp_path, *odd)
    assert said == [("message", [each]) for each in odd]


def test_the_adapters_bookkeeping_is_not_drawn(tmp_path):
    with Ledger(tmp_path / "agent.db") as ledger, ledger.run("trip") as run:
        run.log(Prompted(), CallsAsked(calls=[("1", "charge")]), Rewound(head=0))
        run.log(Value(number=0, type="json", tree="A user's text.", texts=[]))
        kinds = [line.event.kind for line in Drawing(ledger, "trip").lines]
    assert kinds == ["started", "ledger.langgraph.value"]
