"""PyTorch where the native bridge can't be built: short windows of `torch.profiler`."""

import os
import sys
import threading
from importlib import import_module
from operator import methodcaller
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from ..constants import BY_BACKWARD, BY_OPTIMIZER
from .adapter import Adapter
from .calls import Span
from .patches import Arguments
from .profiler import at_least, exported_int

if TYPE_CHECKING:
    from ..session import Session

_SILENT = 6
# Code under these folders may be inside an op or a range that C++ opened.
_INSIDE_OPS = ("_dynamo", "_inductor", "_functorch", "_library", "_ops.py", "autograd", "jit")


def attach(session: "Session") -> None:
    Torch.attach(session)


class Torch(Adapter):
    module = "torch"
    framework = "pytorch"
    title = "PyTorch"
    oldest, newest = (2, 1), (2, 99)
    bytes_per_event = 400
    ns_per_event = 3_000
    growth_bytes = 12 << 20  # closing a window takes several times what it holds
    interruptible = False
    thread_bound = True
    hooks_get_traced = True

    def install(self) -> None:
        torch = self.package
        self.about["caveat"] = (
            "PyTorch was recorded in short torch.profiler windows, because the native collector "
            "could not be built. Those steps ran slower, and allocations were not counted; "
            "`opscope doctor` says what is missing."
        )
        self._native = torch._C._autograd
        self._own_profiler = False
        self._dynamo_hooked = False
        self._compilations: list[tuple[Span, object]] = []
        self._ranges: dict[int, Any] = {}  # Python's ranges that began in the open window
        self._phases: dict[int, Span] = {}
        home = os.path.dirname(torch.__file__)
        self._inside_ops = tuple(os.path.join(home, name) for name in _INSIDE_OPS)
        library = os.path.join(home, "lib", "libtorch_cpu.so")
        self._log_level = exported_int(library, "_ZN9libkineto6Logger14severityLevel_E")

        profiler = torch.autograd.profiler
        for name in ("_prepare_profiler", "_enable_profiler"):
            self.patches.around(profiler, name, lambda *_: self._set_own_profiler(True))
            self.give_way(profiler, name)
        self.patches.around(profiler, "_disable_profiler", lambda *_: True, self._own_ended)
        self.give_way(import_module("torch.autograd.profiler_legacy"), "_enable_profiler_legacy")
        self.patches.around(threading.Thread, "start", self._before_thread)
        self.patches.around(threading.Thread, "_delete", self._thread_ends)

        ranges = profiler.record_function
        hooked = self.patches.around(ranges, "__enter__", self._enter_range)
        self.patches.around(ranges, "__exit__", self._hold_range, self._leave_range)
        self.hook_phase(
            torch.autograd, "backward", "backward", source=BY_BACKWARD, when=self._is_eager
        )
        self._hook_modules(torch.nn.Module)
        self.patches.around(torch, "compile", self._before_compile, lambda *_: self._hook_dynamo())
        _hide_from_dynamo(torch, hooked.__code__)
        if "torch._dynamo.eval_frame" in sys.modules and _has_compiled():
            self._before_compile()
            self._hook_dynamo()

    def can_start(self) -> bool:
        if self._own_profiler or self._native._profiler_enabled():
            return False
        if threading.current_thread().daemon:
            # It may outlive the program, and a profiler that is running then crashes the exit.
            self.session.warn("Ops on daemon threads are recorded only by the native collector.")
            return False
        # The end of an op that began in an earlier window would write to that window's memory.
        frame: FrameType | None = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith(self._inside_ops):
            frame = frame.f_back
        return frame is None

    def can_stop(self) -> bool:
        """The autograd engine swaps the thread's profiler state in and out around each node."""
        return bool(self.package._C._current_graph_task_id() == -1)

    def start(self, directory: str) -> None:
        kinds = self.package._C._profiler
        # Shapes, but no memory, stacks, FLOPs or modules.
        details = (True, False, False, False, False)
        config = kinds.ProfilerConfig(
            kinds.ProfilerState.KINETO, *details, kinds._ExperimentalConfig()
        )
        with at_least(self._log_level, _SILENT):
            self._native._prepare_profiler(config, {kinds.ProfilerActivity.CPU})
        with at_least(self._log_level, _SILENT):  # preparing may have reset the level
            self._native._enable_profiler(config, {kinds.ProfilerActivity.CPU})

    def stop(self, directory: str) -> None:
        # For the reason in `can_start`. Ending a range a second time does nothing.
        for opened in reversed(self._ranges.values()):
            if opened.record is not None:
                self.package.ops.profiler._record_function_exit._RecordFunction(opened.record)
        self._ranges.clear()
        with at_least(self._log_level, _SILENT):
            self._native._disable_profiler().save(os.path.join(directory, "ops.json"))

    def _set_own_profiler(self, running: bool) -> None:
        self._own_profiler = running

    def _own_ended(self, *_: object) -> None:
        self._own_profiler = False

    def _before_thread(self, *_: object) -> None:
        """The profiler sees one thread, and the model may be about to run on another."""
        if not self.windows.begun:
            self.windows.close()

    def _thread_ends(self, *_: object) -> None:
        self.windows.close()  # only if the window is this thread's

    def _is_eager(self, *_: object) -> bool:
        return not self._compilations and not self.package.compiler.is_compiling()

    def _hook_modules(self, owner: type) -> None:
        grad_enabled = self.package.is_grad_enabled
        self.hook_layers(owner, methodcaller("named_modules"), grad_enabled, self._is_eager)

    def _enter_range(self, args: Arguments, _: object) -> None:
        if not self._is_eager():
            return
        opened = args[0]
        if opened.name.startswith("enumerate(DataLoader)#"):
            self._phases[id(opened)] = self.calls.enter("data")
        elif opened.name.startswith("Optimizer."):
            self._phases[id(opened)] = self.calls.enter("optimizer")
        window = self.windows.current
        if window and window.thread == threading.get_ident():
            self._ranges[id(opened)] = opened

    def _hold_range(self, args: Arguments, _: object) -> Any:
        return args[0] if self._is_eager() else None

    def _leave_range(self, closed: Any, _: object) -> None:
        self._ranges.pop(id(closed), None)
        span = self._phases.pop(id(closed), None)
        if span is None:
            return
        self.calls.leave(span)
        if closed.name.startswith("Optimizer.step#") and not self._phases:
            caller = sys._getframe(2).f_locals
            self.calls.step(BY_OPTIMIZER, id(caller.get("self")))

    def _before_compile(self, *_: object) -> bool:
        """The compiler reads the code of `Module.__call__`, and must find PyTorch's own."""
        if not self._dynamo_hooked:
            self.unhook_layers()
        return True

    def _hook_dynamo(self) -> None:
        if self._dynamo_hooked:
            return
        self._dynamo_hooked = True
        self._hook_modules(import_module("torch._dynamo.eval_frame").OptimizedModule)
        handler = import_module("torch._dynamo.callback").callback_handler
        self.patches.around(handler, "run_start_callbacks", self._compile_started)
        self.patches.around(handler, "run_end_callbacks", self._compile_ended)

    def _compile_started(self, *_: object) -> None:
        self._compilations.append(self.enter_compilation("torch.compile"))
        if self.windows.current:
            self._native._enable_record_function(False)  # compiling runs fake ops

    def _compile_ended(self, *_: object) -> None:
        if self._compilations:
            self._native._enable_record_function(True)
            self.leave_compilation(self._compilations.pop())


def _has_compiled() -> bool:
    return bool(import_module("torch._dynamo.utils").counters.get("frames"))


def _hide_from_dynamo(torch: Any, wrapper: CodeType) -> None:
    """After a graph break, dynamo would try to compile our hooks along with the program."""
    frames = torch._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):
        return
    action = frames._FrameAction
    frames.set_code_exec_strategy(wrapper, frames._FrameExecStrategy(action.SKIP, action.DEFAULT))
    owners = (Torch._enter_range, Torch._hold_range, Torch._leave_range, Torch.fail)
    codes = [function.__code__ for function in owners]
    for method in (Adapter.hook_phase, Adapter.hook_layers):
        codes += [const for const in method.__code__.co_consts if isinstance(const, CodeType)]
    for code in codes:
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, action.SKIP))
