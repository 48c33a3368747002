"""A tiny stand-in for verl's FSDP SFT trainer: Qwen3 on multi-turn conversations."""
