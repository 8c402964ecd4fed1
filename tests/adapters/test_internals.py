"""An adapter checks the private names that it needs, and says which releases have them."""

import re
import runpy
import subprocess
import sys
import tomllib
from importlib import import_module, metadata
from pathlib import Path

import pytest

from ledger import MissingExtra

ROOT = Path(__file__).parents[2]
PACKAGES = {
    "langgraph": "langgraph",
    "openai_agents": "openai-agents",
    "pydantic_ai": "pydantic-ai-slim",
}


@pytest.fixture
def load(monkeypatch):
    """Run an adapter's checks again, as if that version of its framework were installed."""

    def run(adapter, version):
        def version_of(package):
            assert package == PACKAGES[adapter]
            if version is None:
                raise metadata.PackageNotFoundError(package)
            return version

        monkeypatch.setattr(metadata, "version", version_of)
        return runpy.run_path(str(ROOT / "adapters" / adapter / "internals.py"))

    for adapter in PACKAGES:
        import_module(f"ledger.adapters.{adapter}")
    return run


@pytest.mark.parametrize("adapter", PACKAGES)
def test_an_old_release_is_refused_by_the_same_bound_as_its_extra(load, adapter):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = extras["optional-dependencies"][adapter.replace("_", "-")]
    [need] = [each for each in needs if each.startswith(f"{PACKAGES[adapter]}>=")]
    with pytest.raises(
        MissingExtra, match=rf"0\.9\.1 is too old.* pip install '{re.escape(need)},<"
    ):
        load(adapter, "0.9.1")
    load(adapter, need.partition(">=")[2] + ".0")


@pytest.mark.parametrize("version", ["99.0.0rc1", None])
@pytest.mark.parametrize("adapter", PACKAGES)
def test_a_newer_or_unknown_release_works_while_it_has_the_names(load, adapter, version):
    assert "private_names" in load(adapter, version)


@pytest.mark.parametrize(
    ("adapter", "name"),
    [
        ("langgraph", "langgraph._internal._constants.CONFIG_KEY_DURABILITY"),
        ("openai_agents", "agents.util._approvals.evaluate_function_tool_approval"),
        ("openai_agents", "agents.FunctionTool._mcp_server_ref"),
        ("openai_agents", "agents.Handoff._agent_ref"),
        ("pydantic_ai", "pydantic_ai.toolsets.combined._CombinedToolsetTool"),
    ],
)
def test_a_release_without_a_name_is_refused(load, monkeypatch, adapter, name):
    monkeypatch.delattr(name)
    with pytest.raises(MissingExtra, match=rf"99\.0 has changed .*{name.rpartition('.')[2]}"):
        load(adapter, "99.0")


def test_a_changed_signature_is_refused_with_the_range_and_the_command(load, monkeypatch):
    monkeypatch.setattr("agents.tool.set_function_tool_failure_error_function", lambda tool: tool)
    with pytest.raises(MissingExtra) as refused:
        load("openai_agents", "0.44.0")
    assert str(refused.value) == (
        "openai-agents 0.44.0 has changed a private name that Ledger needs (too many positional "
        "arguments). This adapter is tested with 0.28 to 0.30: "
        "pip install 'openai-agents>=0.28,<0.31'"
    )


def test_the_command_the_models_and_the_proxy_import_no_framework():
    code = (
        "import sys, ledger.adapters.models, ledger.adapters.mcp.stdio\n"
        "import typer, ledger.adapters.cli.app as cli\n"
        "[each.load() for each in typer.main.get_command(cli.app).listed]\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    frameworks = {"agents", "anthropic", "langchain", "langgraph", "openai", "pydantic_ai"}
    assert not frameworks & set(done.stdout.split())
