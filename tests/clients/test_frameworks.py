"""Agent frameworks complete a tool loop on a real model, in each dialect that they speak."""

import asyncio

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
import pytest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from harness import Server, pull

QUESTION = "What is the weather in Paris?"
streamed_and_not = pytest.mark.parametrize("stream", [False, True])
agents.set_tracing_disabled(True)  # Traces would go to OpenAI.


class Capital(pydantic.BaseModel):
    city: str
    country: str


@pytest.fixture(scope="module")
def server():
    # The flag sets the temperature, since Pydantic AI sends none to Anthropic's API.
    flags = ["--threads", "2", "--quantize", "q8_0", "--temperature", "0"]
    with Server(pull("HuggingFaceTB/SmolLM2-360M-Instruct"), *flags) as server:
        yield server


def weather_tool():
    """A tool, and the list of the cities that it is asked about."""
    asked = []

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return "It is 17 degrees and sunny."

    return get_weather, asked


def async_client(server, sdk):
    transport = sdk.DefaultAsyncHttpxClient(trust_env=False)
    options = {"api_key": "none", "max_retries": 0, "http_client": transport, "_strict_response_validation": True}
    if sdk is anthropic:
        return anthropic.AsyncAnthropic(base_url=server.url, **options)
    return openai.AsyncOpenAI(base_url=server.url + "/v1", **options)


def pydantic_agent(server, kind, **options):
    if kind is AnthropicModel:
        provider = AnthropicProvider(anthropic_client=async_client(server, anthropic))
    else:
        provider = OpenAIProvider(openai_client=async_client(server, openai))
    return pydantic_ai.Agent(kind("quire", provider=provider), model_settings={"max_tokens": 100}, **options)


def openai_agent(server, kind, **options):
    settings = agents.ModelSettings(temperature=0, max_tokens=100)
    return agents.Agent("Helper", model=kind("quire", async_client(server, openai)), model_settings=settings, **options)


@streamed_and_not
@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel, AnthropicModel])
def test_pydantic_ai_completes_a_tool_loop(server, kind, stream):
    async def run(agent):
        if not stream:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    get_weather, asked = weather_tool()
    assert "17" in asyncio.run(run(pydantic_agent(server, kind, tools=[get_weather])))
    assert asked == ["Paris"]


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel, AnthropicModel])
def test_pydantic_ai_gets_a_typed_answer(server, kind):
    agent = pydantic_agent(server, kind, output_type=Capital)
    assert asyncio.run(agent.run("Which city is the capital of France?")).output.city.title() == "Paris"


@streamed_and_not
@pytest.mark.parametrize("kind", [agents.OpenAIChatCompletionsModel, agents.OpenAIResponsesModel])
def test_openai_agents_complete_a_tool_loop(server, kind, stream):
    async def run(agent):
        if not stream:
            return (await agents.Runner.run(agent, QUESTION)).final_output
        result = agents.Runner.run_streamed(agent, QUESTION)
        assert [event async for event in result.stream_events()]
        return result.final_output

    get_weather, asked = weather_tool()
    assert "17" in asyncio.run(run(openai_agent(server, kind, tools=[agents.function_tool(get_weather)])))
    assert asked == ["Paris"]


@pytest.mark.parametrize("kind", [agents.OpenAIChatCompletionsModel, agents.OpenAIResponsesModel])
def test_openai_agents_get_a_typed_answer(server, kind):
    agent = openai_agent(server, kind, output_type=Capital)
    assert asyncio.run(agents.Runner.run(agent, "Which city is the capital of France?")).final_output.city == "Paris"
