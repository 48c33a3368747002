"""`repro test`: the tests of a training, from as few runs as they allow."""
