"""Records a function, with the backward passes inside it, as a graph that runs without Python.

That removes autograd's and the interpreter's cost per operation, and frees the GIL so that threads run side by
side.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from headrace.services.learner.lowering import lower

TensorFunction = Callable[..., tuple[Tensor, ...]]

ONEDNN_MIN_WORK, ONEDNN_MIN_SIDE = 4_000_000, 64
"""Multiply-adds, and rows or columns, below which its call costs more than it saves."""


def trace(function: TensorFunction, examples: tuple[Tensor, ...]) -> TensorFunction:
    """Tensors that `function` closes over are held by reference, so the result follows changes to the weights."""
    graph = make_fx(function)(*examples)
    for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.replace_all_uses_with(node.args[0])
    _convert_weights_once(graph)
    _multiply_with_onednn(graph)
    graph.graph.eliminate_dead_code()
    try:
        (lowered := lower(graph))(*examples)
    except RuntimeError:  # TorchScript cannot run all that a user's code may hold, such as an nn.LSTM
        return function
    return lowered


def _convert_weights_once(graph: GraphModule) -> None:
    """A network that runs many times, as in a rollout, would cast and transpose its weights each time."""
    firsts: dict[Hashable, Node] = {}
    fixed: set[Node] = set()
    for node in graph.graph.nodes:
        if node.op == "get_attr" and isinstance(weights := getattr(graph, str(node.target)), nn.Parameter):
            key: Hashable = id(weights)
        elif _is_conversion(node) and node.args[0] in fixed:
            key = node.target, node.args, str(node.kwargs)
        else:
            continue
        fixed.add(first := firsts.setdefault(key, node))
        if first is not node:
            node.replace_all_uses_with(first)


def _is_conversion(node: Node) -> bool:
    """Not just any copy, which a user's code might write into."""
    is_cast = node.target == torch.ops.aten._to_copy.default and node.kwargs.get("dtype") == torch.bfloat16
    return is_cast or node.target == torch.ops.aten.t.default


def _multiply_with_onednn(graph: GraphModule) -> None:
    """With AVX-512 it is up to twice as fast as torch's default for large float32 products."""
    aten = torch.ops.aten
    if not (torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx512_f")):
        return
    for node in [node for node in graph.graph.nodes if node.target in (aten.mm.default, aten.addmm.default)]:
        *bias, left, right = node.all_input_nodes if len(node.all_input_nodes) == len(node.args) else (node, node)
        sides = *left.meta["val"].shape, right.meta["val"].shape[1]
        is_plain = left is not node and not node.kwargs and all(each.meta["val"].shape == sides[2:] for each in bias)
        is_large = math.prod(sides) >= ONEDNN_MIN_WORK and min(sides) >= ONEDNN_MIN_SIDE
        if is_plain and is_large and node.meta["val"].dtype == torch.float32:
            with graph.graph.inserting_before(node):
                weights = graph.graph.call_function(aten.t.default, (right,))
                arguments: tuple[Any, ...] = left, weights, bias[0] if bias else None, "none", [], ""
                product = graph.graph.call_function(torch.ops.mkldnn._linear_pointwise.default, arguments)
            product.meta = node.meta
            node.replace_all_uses_with(product)
