// Expands ops/schemas.def into the library's C interface, which the Python loader calls.
// Nothing registers from a static initialiser: defining a name ahead of upstream's library would
// abort the process when that loads.
#pragma once

#include <torch/csrc/stable/library.h>

#include <cstring>
#include <string>

#include "ops/context.h"
#include "ops/metadata_copy.h"
#include "ops/python_arguments.h"
#include "ops/rotary.h"
#include "ops/topk.h"
#include "targets.h"

#define DSA_EXPORT extern "C" __attribute__((visibility("default")))

namespace dsa::ops {

struct Op {
  const char* name;
  const char* schema;
  void (*boxed)(StableIValue*, uint64_t, uint64_t);
  void (*reader)(Arguments&);  // Null for an op that takes its arguments one by one.
};

// An op's function takes either its arguments one by one, or `Arguments` to read them from.
template <auto kFunction>
constexpr bool kIsReader = std::is_invocable_v<decltype(kFunction), Arguments&>;

template <auto kFunction>
void call_boxed(StableIValue* stack, uint64_t argument_count, uint64_t output_count) {
  if constexpr (kIsReader<kFunction>) {
    BoxedArguments arguments(stack, argument_count);
    kFunction(arguments);
  } else {
    (TORCH_BOX(kFunction))(stack, argument_count, output_count);
  }
}

template <auto kFunction>
constexpr Op describe_op(const char* name, const char* schema) {
  Op op{name, schema, call_boxed<kFunction>, nullptr};
  if constexpr (kIsReader<kFunction>) op.reader = kFunction;
  return op;
}

inline constexpr Op kOps[] = {
#define DSA_OP(name, arguments) describe_op<&name>(#name, #name "(" arguments ") -> ()"),
#include "ops/schemas.def"
#undef DSA_OP
};

inline void define(const char* op_namespace, const Op& op) {
  using torch::stable::detail::StableLibrary;
  // Destroying a library undoes its registrations, so these live as long as the process.
  const auto open = [&](StableLibrary::Kind kind, const char* dispatch_key) {
    return new StableLibrary(kind, op_namespace, dispatch_key, __FILE__, __LINE__);
  };
  open(StableLibrary::Kind::FRAGMENT, nullptr)->def(op.schema);
  // ROCm's torch dispatches on "CUDA" too. A CPU-only build takes that key to explain itself.
  for (const char* key : {"CPU", "CUDA"}) {
    open(StableLibrary::Kind::IMPL, key)->impl(op.name, op.boxed);
  }
}

}  // namespace dsa::ops

// The name of op `index`, or null past the last.
DSA_EXPORT const char* dsa_kernels_op_name(int index) {
  return index < std::ssize(dsa::ops::kOps) ? dsa::ops::kOps[index].name : nullptr;
}

// Defines op `index` in a namespace. Returns null, or why it could not.
DSA_EXPORT const char* dsa_kernels_define_op(const char* op_namespace, int index) {
  try {
    dsa::ops::define(op_namespace, dsa::ops::kOps[index]);
    return nullptr;
  } catch (const std::exception& error) {
    thread_local std::string message;
    return (message = error.what()).c_str();
  }
}

DSA_EXPORT void dsa_kernels_connect_python(dsa::ops::PythonObject* tensor_type,
                                           dsa::ops::PythonObject* exchange_capsule,
                                           dsa::ops::PythonObject* none) {
  dsa::ops::connect_python(tensor_type, exchange_capsule, none);
}

// Runs op `index` on a tuple of arguments, or returns 0 if only the dispatcher can.
DSA_EXPORT int dsa_kernels_call_from_python(int index, dsa::ops::PythonObject* arguments) {
  const auto reader = dsa::ops::kOps[index].reader;
  return reader && dsa::ops::call_from_python(reader, arguments);
}

DSA_EXPORT dsa::ops::PythonObject* dsa_kernels_describe_for_python(
    dsa::ops::PythonObject* tensors) {
  return dsa::ops::describe_for_python(tensors);
}

// The GPU targets that this library has code for, separated by spaces.
DSA_EXPORT const char* dsa_kernels_targets() { return DSA_BUILT_TARGETS; }

DSA_EXPORT void dsa_kernels_limit_devices(int max_cluster_blocks, int topk_shared_bytes) {
  dsa::ops::limit_devices(max_cluster_blocks, topk_shared_bytes);
}
