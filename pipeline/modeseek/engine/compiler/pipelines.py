"""numba's compiler, less the work that it does in vain for a helper.

numba optimises each function and makes machine code of it, and then does both again for every caller that takes it
in. A helper is only ever taken in, so it needs neither.
"""

from typing import Any

from numba import _dynfunc, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _HelperLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """The callers do that."""

    def _finalize_final_module(self) -> None:
        """Make no machine code."""
        self._finalized = True


class HelperCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        library = _HelperLibrary(context.codegen(), function.__qualname__)
        self.state.library = library
        self.state.flags.no_compile = True
        compiled = super().compile_extra(function)
        # Callers find the code under its entry point. As for any function that Python cannot call, its address is 0.
        module = compiled.fndesc.lookup_module()
        entry_point = _dynfunc.make_function(module, function.__name__, "", 0, compiled.environment, (library,))
        context.insert_user_function(entry_point, compiled.fndesc, [library])
        return compiled._replace(entry_point=entry_point)


def compile_once_for_constants(dispatcher: Any) -> None:
    """numba compiles a function again for each constant that it is called with. LLVM puts those in as it inlines."""
    template_for = dispatcher.get_call_template

    def template_for_any_value(argument_types: Any, keyword_types: Any) -> Any:
        return template_for(tuple(map(types.unliteral, argument_types)), keyword_types)

    dispatcher.get_call_template = template_for_any_value
