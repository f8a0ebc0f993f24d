"""From a recorded graph of ATen calls to a function that runs without Python, and without the GIL.

TorchScript is deprecated, so this is the only module that uses it; `learner.trace: false` does without.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

CODES = {torch.strided: 0, torch.contiguous_format: 0, torch.preserve_format: 1, torch.channels_last: 2}


def lower(module: GraphModule) -> Callable[..., tuple[Tensor, ...]]:
    """The tensors that the graph holds become inputs, so the result follows changes to them."""
    graph: Any = torch._C.Graph()
    values: dict[Node, Any] = {}
    nodes = list(module.graph.nodes)
    held = {str(node.target): getattr(module, str(node.target)) for node in nodes if node.op == "get_attr"}
    for node in (node for node in nodes if node.op == "placeholder"):
        values[node] = graph.addInput()
    inputs = {name: graph.addInput() for name in held}

    def emit(kind: str, arguments: list[Any], types: list[Any]) -> list[Any]:
        outputs = list(graph.insertNode(graph.create(kind, arguments, len(types))).outputs())
        return [output.setType(kind) for output, kind in zip(outputs, types, strict=True)]

    def value_of(given: Any, kind: Any) -> Any:
        if isinstance(given, Node):
            return values[given]
        if isinstance(kind, torch.OptionalType) and given is not None:
            kind = kind.getElementType()
        if isinstance(kind, torch.ListType):
            members = given if isinstance(given, list | tuple) else [given]
            if members and not any(isinstance(each, Node | None) for each in members):
                return graph.insertConstant(list(members))
            return emit("prim::ListConstruct", [value_of(each, kind.getElementType()) for each in members], [kind])[0]
        if isinstance(given, torch.memory_format | torch.layout):
            return graph.insertConstant(CODES[given])
        return graph.insertConstant(float(given) if isinstance(kind, torch.FloatType) else given)

    for node in nodes:
        if node.op == "get_attr":
            values[node] = inputs[str(node.target)]
        elif node.target is operator.getitem:
            values[node] = values[node.args[0]][node.args[1]]
        elif node.op == "call_function":
            schema = node.target._schema
            given = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False)) | node.kwargs
            arguments = [value_of(given.get(each.name, each.default_value), each.type) for each in schema.arguments]
            results = emit(schema.name, arguments, [result.type for result in schema.returns])
            if results and isinstance(results[0].type(), torch.ListType):
                values[node] = emit("prim::ListUnpack", results, [torch.TensorType.get()] * len(node.meta["val"]))
            else:
                values[node] = results[0] if len(results) == 1 else results
        elif node.op == "output":
            outputs = [values[output] for output in node.all_input_nodes]
            places = [node.all_input_nodes.index(output) for output in node.args[0]]
            kind = torch.TupleType([torch.TensorType.get()] * len(places))
            graph.registerOutput(emit("prim::TupleConstruct", [outputs[place] for place in places], [kind])[0])
    function, weights = torch._C._create_function_from_graph("update", graph), [each.detach() for each in held.values()]

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        # The optimizing executor spends its first calls profiling, and finds nothing to fuse on a CPU.
        with torch.inference_mode(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            return function(*inputs, *weights)

    return run
