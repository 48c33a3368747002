"""A tiny stand-in for PaddleRec's PGLBox trainer, in Paddle: metapath walks, skip-gram and neighbour aggregation."""
