"""A tiny stand-in for icefall's zipformer/pretrain.py: masked prediction of k-means labels from audio."""
