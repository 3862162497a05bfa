// Expands ops/schemas.def into the library's C interface, which the Python loader calls.
// Nothing registers from a static initialiser: defining a name ahead of upstream's library would
// abort the process when that loads.
#pragma once

#include <torch/csrc/stable/library.h>

#include <cstring>
#include <list>
#include <map>
#include <string>

#include "kernels/topk/topk.h"
#include "ops/attention.h"
#include "ops/context.h"
#include "ops/indexer.h"
#include "ops/metadata_copy.h"
#include "ops/quantize.h"
#include "ops/rotary.h"
#include "ops/topk.h"
#include "ops/upstream.h"
#include "platform/refusal.h"
#include "targets.h"

#define DSA_EXPORT extern "C" __attribute__((visibility("default")))

namespace dsa::ops {

struct Op {
  const char* name;
  const char* schema;
  void (*boxed)(StableIValue*, uint64_t, uint64_t);
};

enum OpIndex {
#define DSA_OP(name, arguments) name##_index,
#include "ops/schemas.def"
#undef DSA_OP
};

template <auto kFunction, OpIndex kIndex>
void call_boxed(StableIValue* stack, uint64_t argument_count, uint64_t output_count) {
  running_op = kIndex;
  (TORCH_BOX(kFunction))(stack, argument_count, output_count);
}

inline constexpr Op kOps[] = {
#define DSA_OP(name, arguments) \
  {#name, #name "(" arguments ") -> ()", call_boxed<&name, name##_index>},
#include "ops/schemas.def"
#undef DSA_OP
};

using torch::stable::detail::StableLibrary;

// Destroying a library undoes its registrations, which must not happen while the process exits.
inline std::list<StableLibrary>& libraries_of(const char* op_namespace) {
  static auto* by_namespace = new std::map<std::string, std::list<StableLibrary>>;
  return (*by_namespace)[op_namespace];
}

inline void define(const char* op_namespace, const Op& op) {
  const auto open = [&](StableLibrary::Kind kind, const char* dispatch_key) {
    return &libraries_of(op_namespace)
                .emplace_back(kind, op_namespace, dispatch_key, __FILE__, __LINE__);
  };
  open(StableLibrary::Kind::FRAGMENT, nullptr)->def(op.schema);
  // ROCm's torch dispatches on "CUDA" too. A CPU-only build takes that key to explain itself.
  for (const char* key : {"CPU", "CUDA"}) {
    open(StableLibrary::Kind::IMPL, key)->impl(op.name, op.boxed);
  }
}

// No exception may cross the C interface. Returns null, or the message of what `action` threw.
template <class Action>
const char* error_of(Action action) {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    thread_local std::string message;
    return (message = error.what()).c_str();
  }
}

}  // namespace dsa::ops

// The name of op `index`, or null past the last.
DSA_EXPORT const char* dsa_kernels_op_name(int index) {
  return index < std::ssize(dsa::ops::kOps) ? dsa::ops::kOps[index].name : nullptr;
}

// Defines op `index` in a namespace. Returns null, or why it could not.
DSA_EXPORT const char* dsa_kernels_define_op(const char* op_namespace, int index) {
  return dsa::ops::error_of([&] { dsa::ops::define(op_namespace, dsa::ops::kOps[index]); });
}

// Undoes every definition that was made in a namespace.
DSA_EXPORT void dsa_kernels_withdraw_ops(const char* op_namespace) {
  dsa::ops::libraries_of(op_namespace).clear();
}

// The message of the calling thread's last refusal.
DSA_EXPORT const char* dsa_kernels_last_refusal() { return dsa::last_refusal.c_str(); }

// The message of the last fault that was raised in the calling thread.
DSA_EXPORT const char* dsa_kernels_last_fault() { return dsa::ops::last_fault.c_str(); }

DSA_EXPORT void dsa_kernels_set_fault_mode(int mode, dsa::ops::FaultCounter counter) {
  dsa::ops::set_fault_mode(dsa::ops::FaultMode(mode), counter);
}

// Reports a fault that a GPU has noted, as an op would. Returns null, or the error.
DSA_EXPORT const char* dsa_kernels_report_fault() {
  return dsa::ops::error_of([] { dsa::ops::report_gpu_fault(/*is_of_this_call=*/false); });
}

DSA_EXPORT uint64_t dsa_kernels_used_gpus() { return dsa::ops::used_gpus(); }

DSA_EXPORT int dsa_kernels_max_k() { return dsa::topk::kMaxK; }

// The GPU targets that this library has code for, separated by spaces.
DSA_EXPORT const char* dsa_kernels_targets() { return DSA_BUILT_TARGETS; }

DSA_EXPORT void dsa_kernels_limit_devices(int max_cluster_blocks, int topk_shared_bytes) {
  dsa::ops::limit_devices(max_cluster_blocks, topk_shared_bytes);
}

DSA_EXPORT void dsa_kernels_score_portably(int is_on, int widens) {
  const auto products = widens ? dsa::Fp8Products::kWidened : dsa::Fp8Products::kE4m3;
  dsa::ops::score_portably(is_on ? std::optional(products) : std::nullopt);
}
