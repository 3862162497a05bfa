// Calls an op straight from Python, for those that read `Arguments`.
//
// torch's dispatcher converts each tensor twice and allocates for it, which for a metadata copy
// costs more than the launch. DLPack's exchange table, which torch has from 2.10, describes a
// tensor in place. Python's functions are looked up at run time and all belong to its stable ABI,
// so the library still needs neither Python's headers nor one version of it.
#pragma once

#include "ops/arguments.h"

namespace dsa::ops {

struct PythonObject;

// Once, before any call. Every function here needs the GIL, and keeps it.
void connect_python(PythonObject* tensor_type, PythonObject* exchange_capsule, PythonObject* none);

// `arguments` is a tuple in the schema's order, with a tuple for each list. Returns false, having
// done nothing, unless it holds only integers, None and plain int32 tensors: anything else is for
// the dispatcher. An op's error becomes a pending RuntimeError.
bool call_from_python(void (*op)(Arguments&), PythonObject* arguments);

// Returns `bytes` that a call may pass for this tuple of tensors, so that they are read only once.
// They borrow the tensors' sizes, strides and memory. Empty if a tensor is for the dispatcher.
PythonObject* describe_for_python(PythonObject* tensors);

}  // namespace dsa::ops
