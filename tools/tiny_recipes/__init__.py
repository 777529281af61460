"""The configs of the tiny models, and for each the mistakes that its logprobs must show."""

from tiny_recipes import gemma, glm, lfm2, llama, openai, qwen

RECIPES = gemma.RECIPES | glm.RECIPES | lfm2.RECIPES | llama.RECIPES | openai.RECIPES | qwen.RECIPES
