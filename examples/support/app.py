"""The web service: customers chat, reviewers decide, and a worker sends what is due."""

import asyncio
import os
import threading
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import fastapi
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, Field, field_validator
from pydantic_ai import Agent, ModelRequest, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from ledger import Effect, EffectMovedOn, Ledger, NotAllowed, Run, RunBusy
from ledger.adapters.pydantic_ai import LedgerCapability

from . import scripted, shop
from .shop import User
from .tools import TOOLS, deps, notify, run_name

ledger = Ledger(
    os.environ.get("LEDGER_DB", shop.FOLDER / "ledger.db"),
    TOOLS,
    deps=deps,
    on_attention=notify,
)
agent = Agent(
    os.environ.get("SUPPORT_MODEL", scripted.model),
    instructions="You help a shop's customer with their orders. After you have asked for a refund, "
    "write the mail that confirms it. Say that it is refunded only once you are told so.",
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    """Each process has a worker. If one dies, the others finish what it was sending."""
    async with ledger:
        worker = asyncio.create_task(ledger.awork(stop=(stop := threading.Event())))
        yield
        stop.set()
        await worker


# FastAPI's own documentation pages would load scripts from elsewhere.
app = FastAPI(lifespan=lifespan, max_body_size=64_000, openapi_url=None)


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("page.html"))


@app.exception_handler(RunBusy)
@app.exception_handler(EffectMovedOn)
@app.exception_handler(NotAllowed)
def conflict(request: Request, error: Exception) -> JSONResponse:
    busy = isinstance(error, RunBusy)
    detail = "Your last message is still being answered." if busy else str(error)
    return JSONResponse({"detail": detail}, 409)


@app.exception_handler(RequestValidationError)
def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    """FastAPI's own handler quotes the input, and fails if that is not valid Unicode."""
    return JSONResponse({"detail": [f"{e['loc'][-1]}: {e['msg']}" for e in error.errors()]}, 422)


# Who is asking. Put your own sign-in here.


def signed_in(role: str) -> Any:
    def check(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
        if (user := shop.user_with(bearer.credentials)) is None:
            raise HTTPException(401, "That token is unknown.", {"WWW-Authenticate": "Bearer"})
        if user.role != role:
            raise HTTPException(403, f"That needs a {role}'s token.")
        return user

    return Depends(check)


Customer = Annotated[User, signed_in("customer")]
Reviewer = Annotated[User, signed_in("reviewer")]


# Customers.


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=4000)

    @field_validator("text")
    @classmethod
    def is_no_notice(cls, text: str) -> str:
        if "[ledger notice]" in text.lower():  # The model would take it for the ledger's words.
            raise ValueError("A message cannot contain [Ledger notice].")
        return text


async def turn(
    chat: Annotated[str, fastapi.Path(pattern=r"^[\w-]{1,64}$")], message: Message, user: Customer
) -> AsyncIterator[AsyncIterator[str]]:
    """One turn of a conversation. As a dependency, it is closed however the request ends."""
    tags = {"tenant": user.tenant, "customer": user.name}
    async with (
        ledger.run(run_name(user, chat), tags=tags, wait=30) as run,
        agent.run_stream_events(
            # Unlike a prompt, this resumes a turn that was cut short if it is sent again.
            message_history=[ModelRequest.user_text_prompt(message.text)],
            capabilities=[LedgerCapability(ledger, run, tools=TOOLS, controls=[])],
        ) as events,
    ):
        yield answer(run, events)


async def answer(run: Run, events: AsyncIterable[object]) -> AsyncIterator[str]:
    """Only the model's words go to the customer. Calls, results and notices stay here."""
    async for event in events:
        match event:
            case PartStartEvent(part=TextPart(content=text)):
                yield text
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                yield text
    await run.acommit(wait=False)  # The turn is whole, so a worker may send its mail.


@app.post("/chats/{chat}", response_class=EventSourceResponse)
async def chat(
    words: Annotated[AsyncIterator[str], Depends(turn)],
) -> AsyncIterator[ServerSentEvent]:
    async for text in words:
        yield ServerSentEvent(data=text)
    yield ServerSentEvent(event="done", data="")


@app.get("/mails")
def mails(user: Customer) -> list[str]:
    query = "SELECT body FROM mails WHERE tenant = :tenant AND customer = :name"
    return [each["body"] for each in shop.sql(query, **user._asdict())]


# Reviewers.


class Decision(BaseModel):
    action: Literal["approve", "reject", "discard"]
    note: str = Field("", max_length=4000, description="For the audit alone.")
    tell: str = Field("", max_length=4000, description="For the model, and so for the customer.")


def waiting_for(reviewer: User) -> list[Effect]:
    return ledger.effects(tags={"tenant": reviewer.tenant}, unresolved=True)


def shown(effect: Effect) -> dict[str, Any]:
    return {key: getattr(effect, key) for key in ("id", "run", "tool", "args", "status", "error")}


@app.get("/inbox")
def inbox(reviewer: Reviewer) -> list[dict[str, Any]]:
    return [shown(each) for each in waiting_for(reviewer)]


@app.post("/inbox/{id}")
def decide(id: str, decision: Decision, reviewer: Reviewer) -> dict[str, Any]:
    # `ledger.effect(id)` would find any tenant's effect.
    effect = next((each for each in waiting_for(reviewer) if each.id == id), None)
    if effect is None:
        raise HTTPException(404, "Your inbox has no such effect.")
    act = {"approve": ledger.approve, "reject": ledger.reject, "discard": ledger.discard}
    by = f"{reviewer.tenant}/{reviewer.name}"
    return shown(act[decision.action](effect, evidence=decision.note, tell=decision.tell, by=by))
