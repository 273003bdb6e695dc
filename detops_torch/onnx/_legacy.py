"""Runs the translations in the older exporter (dynamo=False), for opsets 11 and later.

They are written for opset 18, with onnxscript's conventions: Python numbers stand for constants of
the right type, and values have arithmetic. This builder gives the same on a TorchScript graph.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx
import torch

from . import _graph as g
from ._graph import op

_TORCH_NAMES = {
    "Float": "FLOAT",
    "Double": "DOUBLE",
    "Half": "FLOAT16",
    "BFloat16": "BFLOAT16",
    "Byte": "UINT8",
    "Char": "INT8",
    "Short": "INT16",
    "Int": "INT32",
    "Long": "INT64",
    "Bool": "BOOL",
}
# The opsets from which `axes` is an input, and no longer an attribute.
_AXES_AS_INPUT = {"ReduceMax": 18, "ReduceMin": 18, "ReduceSum": 13, "Squeeze": 13, "Unsqueeze": 13}


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    return lambda a, b: getattr(op, name)(*((b, a) if reflected else (a, b)))


@dataclasses.dataclass(eq=False)
class _Value:
    raw: Any
    dtype: int

    @property
    def shape(self) -> list[int | None]:
        return self.raw.type().varyingSizes()

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __mod__ = _operator("Mod")

    def __neg__(self) -> Any:
        return op.Neg(self)


class _Outputs:
    """The outputs of a node that has several. The node gets only as many as are asked for."""

    def __init__(self, make: Callable[[int], list[_Value]], schema: Any) -> None:
        self.make, self.schema = make, schema

    def __getitem__(self, index: int) -> _Value:
        return self.make(max(index + 1, self.schema.min_output))[index]

    def __iter__(self) -> Iterator[_Value]:
        return iter(self.make(self.schema.max_output))


def _suffix(attribute: Any) -> str:
    first = attribute[0] if isinstance(attribute, Sequence) else attribute
    return "s" if isinstance(first, str) else "f" if isinstance(first, float) else "i"


class _Builder:
    def __init__(self, graph: Any) -> None:
        self.graph = graph

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._node, name)

    def _constant(self, literal: Any, dtype: int | None = None) -> _Value:
        if dtype is None:
            dtype = g.FLOAT if torch.tensor(literal).is_floating_point() else g.INT64
        value = torch.from_numpy(g.array_of(literal, dtype))
        return _Value(self.graph.op("Constant", value_t=value), dtype)

    def _absent(self) -> _Value:
        if self.graph.opset < 13:
            return self._constant([], g.FLOAT)
        raw = self.graph.op("prim::Constant")
        raw.setType(torch.OptionalType.ofTensor())
        return _Value(raw, 0)

    def _node(self, name: str, *inputs: Any, **attributes: Any) -> Any:
        if name in _AXES_AS_INPUT and self.graph.opset < _AXES_AS_INPUT[name] and len(inputs) > 1:
            inputs, attributes = inputs[:1], {**attributes, "axes": inputs[1]}
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]

        # Inputs that share a type variable share a type, which also gives that of the results.
        schema = onnx.defs.get_schema(name, 18 if onnx.defs.has(name, 18) else 19)
        formal = [
            schema.inputs[min(i, len(schema.inputs) - 1)].type_str for i in range(len(inputs))
        ]
        types = {t: value.dtype for t, value in zip(formal, inputs) if isinstance(value, _Value)}
        raws = []
        for variable, value in zip(formal, inputs):
            if value is None:
                value = self._absent()
            elif not isinstance(value, _Value):
                value = self._constant(value, types.get(variable))
                types.setdefault(variable, value.dtype)
            raws.append(value.raw)
        for constraint in schema.type_constraints:
            is_flag = constraint.allowed_type_strs == ["tensor(bool)"]
            types.setdefault(constraint.type_param_str, g.BOOL if is_flag else g.INT64)
        spelled = {f"{key}_{_suffix(value)}": value for key, value in attributes.items()}

        def make(count: int) -> list[_Value]:
            made = self.graph.op(name, *raws, outputs=count, **spelled)
            return [
                _Value(raw, attributes.get("to") or types.get(output.type_str, g.INT64))
                for raw, output in zip(made if count > 1 else [made], schema.outputs)
            ]

        return make(1)[0] if schema.max_output == 1 else _Outputs(make, schema)

    # The operators that differ before opset 18.

    def Constant(self, **attribute: float) -> _Value:
        [literal] = attribute.values()
        return self._constant(literal, g.BOOL if isinstance(literal, bool) else None)

    def CastLike(self, value: Any, like: _Value) -> Any:
        return self.Cast(value, to=like.dtype)

    def Shape(self, value: _Value, end: int | None = None) -> Any:
        shape = self._node("Shape", value)
        return shape if end is None else self.Slice(shape, [0], [end])

    def Reshape(self, value: Any, shape: Any, allowzero: int = 0) -> Any:
        options = {"allowzero": allowzero} if self.graph.opset >= 14 else {}
        return self._node("Reshape", value, shape, **options)

    def LessOrEqual(self, a: Any, b: Any) -> Any:
        if self.graph.opset >= 12:
            return self._node("LessOrEqual", a, b)
        return self.Or(self.Less(a, b), self.Equal(a, b))

    def GreaterOrEqual(self, a: Any, b: Any) -> Any:
        return self.LessOrEqual(b, a)

    def _extreme(self, name: str, a: Any, b: Any) -> Any:
        if self.graph.opset >= 12 or a.dtype != g.INT64:
            return self._node(name, a, b)
        return self.Where(a < b if name == "Min" else a > b, a, b)

    Min, Max = functools.partialmethod(_extreme, "Min"), functools.partialmethod(_extreme, "Max")

    def RoiAlign(self, *inputs: Any, **attributes: Any) -> Any:
        if self.graph.opset < 16:  # which has only the mode "output_half_pixel"
            del attributes["coordinate_transformation_mode"]
        return self._node("RoiAlign", *inputs, **attributes)

    def concatenate_each(self, count: _Value, empty: _Value, row: Callable[[Any], Any]) -> _Value:
        """A Loop that appends row(i) to `empty`."""
        going = self._constant(True, g.BOOL).raw
        result = self.graph.op("Loop", count.raw, going, empty.raw)
        block = result.node().addBlock()
        index, still_going, rows = (block.addInputToBlock() for _ in range(3))
        index.setType(count.raw.type())
        still_going.setType(going.type())
        rows.setType(torch.TensorType.get().with_dtype(torch.float32))
        with g.building_with(_Builder(dataclasses.replace(self.graph, block=block))):
            longer = op.Concat(_Value(rows, empty.dtype), row(_Value(index, g.INT64)), axis=0)
            block.registerOutput(op.Identity(_Value(still_going, g.BOOL)).raw)
        block.registerOutput(longer.raw)
        result.setType(rows.type())
        return _Value(result, empty.dtype)


def _argument(raw: Any, original: Any, kind: str) -> Any:
    """As the default exporter passes it: tensors and variable sizes as values, the rest plain."""
    node = raw.node()
    if node.mustBeNone():
        return None
    if node.kind() == "prim::ListConstruct":
        return [_argument(item, item, kind) for item in node.inputs()]
    if "Tensor" not in kind and node.kind() == "onnx::Constant":
        if node.kindOf("value") == "s":
            return node.s("value")
        dtype = torch.float64 if "float" in kind else torch.bool if "bool" in kind else torch.int64
        return node.t("value").to(dtype).tolist()
    if "Tensor" not in kind:
        return _Value(raw, g.INT64)
    name = raw.type().scalarType() or original.type().scalarType() or "Float"
    return _Value(raw, onnx.TensorProto.DataType.Value(_TORCH_NAMES[name]))


def translate(graph: Any, operator: Any, translation: Callable[..., Any], inputs: Any) -> Any:
    if graph.opset < 11:
        raise g.refuse(operator.name(), f"it needs opset 11 or later, got {graph.opset}")
    kinds = [str(argument.type) for argument in operator._schema.arguments]
    with g.building_with(_Builder(graph)):
        results = translation(*map(_argument, inputs, graph.original_node.inputs(), kinds))
    return tuple(result.raw for result in results) if isinstance(results, tuple) else results.raw
