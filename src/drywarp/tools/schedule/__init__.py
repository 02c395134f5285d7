"""Static scheduling of basic blocks for in-order pipelines."""
