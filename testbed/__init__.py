"""Synthetic texts, scripted LLMs and servers, shared by the tests and the benchmarks."""
