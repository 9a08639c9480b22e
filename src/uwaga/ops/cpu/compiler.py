"""Compiles one kernel, with Numba, to an object file whose entry is void(arguments, part, parts, worker)."""

import importlib
import inspect
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from uwaga.ops.cpu.kernels.pointers import PointerType
from uwaga.ops.cpu.layout import Matrix, Share

SLOT = ir.IntType(64)


def compile_kernel(name: str, kernel: str, arguments: dict[str, object], machine: Any) -> bytes:
    module, function = kernel.split(".")
    body = getattr(importlib.import_module(f"uwaga.ops.cpu.kernels.{module}"), function)
    if list(arguments) != list(inspect.signature(body.py_func).parameters)[1:]:
        raise TypeError(f"{kernel} is launched with {list(arguments)}, which are not its parameters in order")
    kind = types.Tuple([_type_of(value) for value in arguments.values()])

    @intrinsic
    def unpack(_: Any, slots: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _read(context, builder, kind, values[0], [0])

        return kind(slots), emit

    @numba.cfunc(types.void(types.CPointer(types.int64), types.int64, types.int64, types.int64), error_model="numpy")
    def entry(slots: Any, part: int, parts: int, worker: int) -> None:
        body(Share(part, parts, worker), *unpack(slots))

    return _standalone(entry, name, machine)


def _type_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        pointer = PointerType(numba.from_dtype(value.dtype))
        return pointer if value.ndim == 1 else types.NamedTuple([pointer, types.int64, types.int64], Matrix)
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type_of(each) for each in value], type(value))
    return types.float32 if isinstance(value, float) else types.int64


def _read(context: Any, builder: Any, kind: Any, slots: Any, cursor: list[int]) -> Any:
    """Emits the loads of one value from the slots that `launch` encoded."""
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, [_read(context, builder, each, slots, cursor) for each in kind])
    slot = builder.load(builder.gep(slots, [SLOT(cursor[0])]))
    cursor[0] += 1
    if isinstance(kind, PointerType):
        return builder.inttoptr(slot, context.get_value_type(kind))
    return builder.fptrunc(builder.bitcast(slot, ir.DoubleType()), ir.FloatType()) if kind == types.float32 else slot


def _standalone(entry: Any, name: str, machine: Any) -> bytes:
    """Drops Numba's path for reporting exceptions, which is the code's only tie to Numba and to Python."""
    module = binding.parse_assembly(entry.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == entry.native_name:
            value.name = name
        elif not value.is_declaration:
            value.linkage = "internal"
    passes = binding.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    if any(function.name.startswith(("numba", "NRT", "Py")) for function in module.functions):
        raise TypeError(f"{name} can raise or allocate, and a kernel may do neither")
    return bytes(machine.emit_object(module))
