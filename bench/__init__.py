"""Measures Quire through HTTP, beside a native build of llama.cpp."""
