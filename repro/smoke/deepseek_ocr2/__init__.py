"""A tiny stand-in for MindSpeed-MM's DeepSeek-OCR-2 trainer: a vision encoder and a decoder that read digits."""
