"""The only Beam code: the pipeline's graph, and the engine that runs it."""
