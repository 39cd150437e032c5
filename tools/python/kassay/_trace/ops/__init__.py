"""The aten ops that a reference may use. Importing a module enters its ops in the tables of `tracing`."""

from kassay._trace.ops import attention, integers, moves, norms, pointwise, products, recipes, reductions

__all__ = ["attention", "integers", "moves", "norms", "pointwise", "products", "recipes", "reductions"]
