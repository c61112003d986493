"""Converts a policy to ONNX by way of its jaxpr, so a custom torso or channel converts too.

graph        builds the ONNX graph
rules        the ONNX operators for each JAX primitive
conversion   walks the jaxpr
"""
