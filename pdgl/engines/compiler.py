"""numba's pipeline, without the work that a kernel never needs.

numba gives every function wrappers for Python and for C, optimises it and emits its machine code,
and then optimises and emits it again in each caller. Here a kernel that Python calls is an *entry*,
with one plain wrapper. Called by another kernel it is a *routine*, which is only linked.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):  # type: ignore[misc]
    _final_module: Any

    def _optimize_functions(self, module: Any) -> None:
        """numba would build a pipeline for each declaration too."""
        module.data_layout = self._codegen._data_layout
        for function in _defined(module):
            passes, builder = self._codegen._function_pass_manager()
            passes.run(function, builder)


class _Entry(_Library):
    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":  # It only unpacks arguments, but is often most of the code.
            for function in _defined(module):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        """Let unused environments go. Loading one imports its module, and some import SciPy."""
        for variable in _environments(self._final_module):
            variable.linkage = binding.Linkage.linkonce_any
        super()._optimize_final_module()

    def _get_module_for_linking(self) -> Any:
        """Nothing links to an entry, so the cache needs only its functions' names."""
        names = (function.name for function in _defined(self._final_module))
        return _module(f'define void @"{name}"() {{ unreachable }}' for name in names)


class _Routine(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Keep the code for callers, and emit only the environments."""
        self._finalized = True
        self._get_module_for_linking()
        self._final_module = _module(map(str, _environments(self._final_module)))
        super()._finalize_final_module()


class EntryCompiler(Compiler):  # type: ignore[misc]
    library: type[_Library] = _Entry

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class RoutineCompiler(EntryCompiler):
    library = _Routine


def _defined(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]


def _environments(module: Any) -> list[Any]:
    """The variables, one for each function, through which numba hands it Python objects."""
    return [v for v in module.global_variables if v.linkage == binding.Linkage.common]


def _module(lines: Iterable[str]) -> Any:
    return binding.parse_assembly("\n".join(lines))
