"""The configs of the tiny models, and for each the mistakes that its logprobs must show."""

from tiny_recipes import deepseek, gemma, glm, granite, lfm2, llama, minimax, nemotron, openai, phi, qwen

PUBLISHERS = [deepseek, gemma, glm, granite, lfm2, llama, minimax, nemotron, openai, phi, qwen]
RECIPES = {name: recipe for publisher in PUBLISHERS for name, recipe in publisher.RECIPES.items()}
