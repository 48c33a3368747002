"""The tests of a machine that come with the package: for `repro selftest`, and for `pytest --pyargs repro`."""
