"""Optimises LLVM IR and turns it into a GPU object file, with AMD's build of LLVM.

python amd_generator.py LIBRARY TARGET IR_FILE OBJECT [LLVM_OPTION...]

LLVM's options are global and can be set once, so each file takes a process of its own. AMD's two
packages name their Python modules differently, but hold the same C interface.
"""

import ctypes
import sys
from ctypes import byref, c_char_p, c_void_p

TRIPLE = b"amdgcn-amd-amdhsa"
# From llvm-c/TargetMachine.h.
AGGRESSIVE, POSITION_INDEPENDENT, DEFAULT_CODE_MODEL, OBJECT_FILE = 3, 2, 0, 1


class Handle(c_void_p):
    """ctypes would turn a plain c_void_p result into an int, and pass it on as 32 bits."""


def generate(
    library: bytes, target: bytes, ir_file: bytes, object_file: bytes, *options: bytes
) -> None:
    llvm = ctypes.CDLL(library.decode())

    def create(name: str, *arguments: object) -> Handle:
        llvm_function = getattr(llvm, name)
        llvm_function.restype = Handle
        return llvm_function(*arguments)

    def attempt(name: str, *arguments: object) -> None:
        message = c_char_p()
        if getattr(llvm, name)(*arguments, byref(message)):
            sys.exit(f"{name}: {message.value.decode()}")

    for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"):
        getattr(llvm, f"LLVMInitializeAMDGPU{part}")()
    command_line = (c_char_p * (len(options) + 1))(b"llvm", *options)
    llvm.LLVMParseCommandLineOptions(len(command_line), command_line, None)

    contents, module, backend = Handle(), Handle(), Handle()
    attempt("LLVMCreateMemoryBufferWithContentsOfFile", ir_file, byref(contents))
    attempt("LLVMParseIRInContext", create("LLVMContextCreate"), contents, byref(module))
    attempt("LLVMGetTargetFromTriple", TRIPLE, byref(backend))
    settings = (AGGRESSIVE, POSITION_INDEPENDENT, DEFAULT_CODE_MODEL)
    machine = create("LLVMCreateTargetMachine", backend, TRIPLE, target, b"", *settings)

    # clang turns both on at -O3.
    passes = create("LLVMCreatePassBuilderOptions")
    llvm.LLVMPassBuilderOptionsSetLoopVectorization(passes, True)
    llvm.LLVMPassBuilderOptionsSetSLPVectorization(passes, True)
    if error := create("LLVMRunPasses", module, b"default<O3>", machine, passes):
        sys.exit(ctypes.string_at(create("LLVMGetErrorMessage", error)).decode())
    attempt("LLVMTargetMachineEmitToFile", machine, module, object_file, OBJECT_FILE)


if __name__ == "__main__":
    generate(*map(str.encode, sys.argv[1:]))
