"""Reading the viewer's pages and sending its forms, without a browser."""

import html
import re
from contextlib import contextmanager

import pytest

from ledger import Ledger
from ledger.adapters.ui.app import create_app
from ledger.adapters.ui.decisions import DecisionRecorder
from ledger.adapters.ui.options import Setup

on_sqlite = pytest.mark.parametrize("where", ["sqlite"], indirect=True)


class Site:
    def __init__(self, client):
        self.client = client

    def html(self, path, code=200, **query):
        answer = self.client.get(path, query_string=query)
        assert answer.status_code == code, answer.text
        return answer.text

    def read(self, path, code=200, **query):
        return text_of(self.html(path, code, **query))

    def view(self, name, **query):
        """The pane beside the tree."""
        return text_of(
            self.html("/run", name=name, **query).partition('id="view"')[2].partition("</main>")[0]
        )

    def decide(self, effect, action, reason="I looked.", code=200, **more):
        form = {"effect": effect, "action": action, "reason": reason, **more}
        answer = self.client.post("/decide", data=form, follow_redirects=True)
        assert answer.status_code == code, answer.text
        return text_of(answer.text)


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


@contextmanager
def serving(where, tools=()):
    setup = Setup(str(where), {"tools": tools}, ["--tools", "shop:tools"] * bool(tools))
    with Ledger(where, tools, read_only=True) as reader:
        app = create_app(reader, setup, DecisionRecorder(setup, "on-call"))
        app.testing = True
        yield Site(app.test_client())
