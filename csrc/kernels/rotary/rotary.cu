// Rotary embedding on the GPU. A thread takes the same fragment of a few consecutive heads of one
// token, so it loads its angles once. Threads are numbered by token, then group of heads, then
// fragment, which keeps blocks full and accesses coalesced at any shape.
#include "kernels/rotary/fragment.cuh"
#include "kernels/rotary/tuning.h"
#include "platform/divisor.h"
#include "platform/overlap.cuh"
#include "platform/runtime.cuh"

namespace dsa::rotary {
namespace {

constexpr int64_t kMaxThreads = (int64_t{1} << 31) - kThreads;  // Of one launch.

struct Source {
  Heads in;
  uint32_t first_group;
  int32_t heads;
  int32_t is_bfloat;
};

// Params, with all that the host can work out. What a rotation in place reads comes first and
// together: each further cache line of parameters is a miss that a small launch waits for.
struct LaunchPlan {
  uint32_t threads;
  Divisor fragments_per_head;
  Divisor groups_per_token;
  Indices positions;
  const char* cache;
  int64_t cache_row_bytes;
  int64_t cache_rows;
  FloatType cache_type;
  int32_t cache_fragment_bytes;
  int32_t sine_offset;
  int32_t neox_gap;
  Source sources[kRoles];

  int32_t rotary_fragments;
  Heads outs[kRoles];
  Heads buffers[kRoles];
  Indices slots;
  int64_t slot_count;
  FaultSink faults;
};

template <class Element, class HeadFragment, int kHeads, int kPairs>
DSA_DEVICE void rotate_all(HeadFragment (&fragments)[kHeads], const Angles<kPairs>& angles) {
#pragma unroll
  for (HeadFragment& fragment : fragments) fragment.template rotate<Element>(angles);
}

template <class HeadFragment, int kHeads>
DSA_DEVICE void store_all(const HeadFragment (&fragments)[kHeads], int heads, char* first,
                          int64_t head_bytes, int gap) {
#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    if (i == 0 || i < heads) fragments[i].store(first + i * head_bytes, gap);
  }
}

// fp16 and bf16 share the kernel of 2-byte elements, which lets a query and a key differ in type.
template <int kBytes, bool kIsNeox, int kPairs, int kHeads, bool kIsInPlace>
DSA_KERNEL(kThreads, kBlocksPerMultiprocessor)
void rotary_heads(const LaunchPlan plan) {
  // Find this thread's fragments. It needs only the parameters, so it overlaps the kernel ahead.
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t global_group = plan.fragments_per_head.divide(thread);
  const uint32_t token = plan.groups_per_token.divide(global_group);
  const int fragment = thread - global_group * plan.fragments_per_head.value;
  const uint32_t group = global_group - token * plan.groups_per_token.value;
  int role = group >= plan.sources[kKey].first_group ? kKey : kQuery;
  if (!kIsInPlace && group >= plan.sources[kValue].first_group) role = kValue;
  const Source& source = plan.sources[role];
  const uint32_t first_head = (group - source.first_group) * kHeads;
  const int heads = source.heads - first_head;

  // A value, and a head's elements past the rotary width, move as plain runs.
  const bool is_rotary = kIsInPlace || (role != kValue && fragment < plan.rotary_fragments);
  const bool is_split = kIsNeox && is_rotary;
  const uint32_t offset = (is_split ? 1 : 2) * kPairs * fragment * kBytes;
  const int gap = is_split ? plan.neox_gap : kPairs * kBytes;
  if (thread >= plan.threads) return;
  char* const in = source.in.at(token, first_head) + offset;
  const char* const position_address = plan.positions.at(token);
  const char* const cosines = plan.cache + fragment * plan.cache_fragment_bytes;
  const Heads& out = plan.outs[role];
  const Heads& buffer = plan.buffers[role];
  char* const to_out = out.data ? out.at(token, first_head) + offset : nullptr;
  char* const to_slot_0 = buffer.data ? buffer.at(0, first_head) + offset : nullptr;
  const char* const slot_address = plan.slots.at(token);

  if (group == 0 && fragment == 0) prefetch(position_address);
  if constexpr (kIsInPlace) {
    wait_for_prior_kernels_with(in, position_address, cosines);
  } else {
    wait_for_prior_kernels_with(in, position_address, cosines, to_out, to_slot_0, slot_address);
  }
  release_next_kernel();

  // The heads travel while the position does, so only the angles wait for it.
  const int64_t position = plan.positions.read(position_address);
  const int64_t slot = !kIsInPlace && to_slot_0 ? plan.slots.read(slot_address) : -1;
  Fragment<kBytes, kPairs, kIsNeox> fragments[kHeads] = {};
#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    if (i == 0 || i < heads) fragments[i].load(in + i * source.in.head_bytes, gap);
  }

  if (is_rotary && is_within(position, plan.cache_rows)) {
    const char* cosine = cosines + position * plan.cache_row_bytes;
    Angles<kPairs> angles;
    angles.load(plan.cache_type, cosine, cosine + plan.sine_offset);
    if constexpr (kBytes == sizeof(float)) {
      rotate_all<float>(fragments, angles);
    } else if (source.is_bfloat) {
      rotate_all<BFloat16>(fragments, angles);
    } else {
      rotate_all<Float16>(fragments, angles);
    }
  } else if (group == 0 && fragment == 0) {
    plan.faults.note_outside(Fault::kPosition, token, position, plan.cache_rows);
  }

  if constexpr (kIsInPlace) {
    store_all(fragments, heads, in, source.in.head_bytes, gap);
  } else {
    if (to_out) store_all(fragments, heads, to_out, out.head_bytes, gap);
    if (is_within(slot, plan.slot_count)) {
      store_all(fragments, heads, to_slot_0 + slot * buffer.row_bytes, buffer.head_bytes, gap);
    } else if (first_head == 0 && fragment == 0) {
      plan.faults.note_slot(token, slot, plan.slot_count);
    }
  }
}

// Whether every run of kVectorPairs pairs, and of their angles, is aligned to its own size.
bool can_use_vectors(const Params& params) {
  const auto is_aligned = [](size_t bytes, const void* data, int64_t stride, int64_t other = 0) {
    return (reinterpret_cast<uintptr_t>(data) | stride | other) % min(bytes, sizeof(Bytes16)) == 0;
  };
  const int run = params.is_neox ? kVectorPairs : 2 * kVectorPairs;
  for (const Operand& operand : params.operands) {
    for (const Heads& heads : {operand.in, operand.out, operand.buffer}) {
      const size_t bytes = run * size_of(operand.type);
      if (!is_aligned(bytes, heads.data, heads.row_bytes, heads.head_bytes)) return false;
    }
  }
  return params.width % (2 * kVectorPairs) == 0 &&
         (params.is_in_place || params.head_size % (2 * kVectorPairs) == 0) &&
         is_aligned(kVectorPairs * size_of(params.cache_type), params.cache,
                    params.cache_row_bytes);
}

int moved_elements(const Params& params) {
  return params.is_in_place ? params.width : params.head_size;
}

// For the tokens from `first` on, as many as one launch can number its threads for.
LaunchPlan make_plan(const Params& params, int64_t first, int pairs, int heads_per_thread) {
  const auto from_first = [&](auto tensor, int64_t token_bytes) {
    if (tensor.data) tensor.data += first * token_bytes;
    return tensor;
  };
  LaunchPlan plan;
  uint32_t groups = 0;
  for (int role = 0; role < kRoles; ++role) {
    const Operand& operand = params.operands[role];
    plan.sources[role] = {from_first(operand.in, operand.in.row_bytes), groups, operand.heads,
                          operand.type == FloatType::kBFloat16};
    plan.outs[role] = from_first(operand.out, operand.out.row_bytes);
    plan.buffers[role] = operand.buffer;
    groups += ceil_div(operand.heads, heads_per_thread);
  }
  plan.groups_per_token = Divisor::of(groups);
  plan.fragments_per_head = Divisor::of(moved_elements(params) / (2 * pairs));
  plan.rotary_fragments = params.width / (2 * pairs);
  plan.neox_gap = params.width / 2 * size_of(params.operands[kQuery].type);

  plan.positions = from_first(params.positions, params.positions.stride_bytes);
  plan.cache = params.cache;
  plan.cache_row_bytes = params.cache_row_bytes;
  plan.cache_rows = params.cache_rows;
  plan.cache_type = params.cache_type;
  plan.cache_fragment_bytes = pairs * size_of(params.cache_type);
  plan.sine_offset = params.width / 2 * size_of(params.cache_type);
  plan.slots = from_first(params.slots, params.slots.stride_bytes);
  plan.slot_count = params.slot_count;
  plan.faults = params.faults.from_row(first);

  const int64_t per_token = plan.groups_per_token.value * plan.fragments_per_head.value;
  plan.threads = min(params.tokens - first, kMaxThreads / per_token) * per_token;
  return plan;
}

template <int kBytes, bool kIsNeox, int kPairs, int kHeads, bool kIsInPlace>
void launch_tokens(const Params& params, GpuContext& gpu) {
  for (int64_t first = 0; first < params.tokens;) {
    const LaunchPlan plan = make_plan(params, first, kPairs, kHeads);
    launch<rotary_heads<kBytes, kIsNeox, kPairs, kHeads, kIsInPlace>>(
        {.grid = ceil_div<uint32_t>(plan.threads, kThreads), .block = kThreads}, gpu, plan);
    first += plan.threads / (plan.groups_per_token.value * plan.fragments_per_head.value);
  }
}

template <int kBytes, bool kIsNeox, bool kIsInPlace>
void launch_vectors(const Params& params, GpuContext& gpu) {
  int64_t heads = 0;
  for (const Operand& operand : params.operands) heads += operand.heads;
  switch (choose_thread_work(params.tokens * heads * moved_elements(params) / 2, gpu.device)) {
    case ThreadWork::kHalfVector:
      return launch_tokens<kBytes, kIsNeox, kVectorPairs / 2, 1, kIsInPlace>(params, gpu);
    case ThreadWork::kVector:
      return launch_tokens<kBytes, kIsNeox, kVectorPairs, 1, kIsInPlace>(params, gpu);
    case ThreadWork::kVectorOfManyHeads:
      return launch_tokens<kBytes, kIsNeox, kVectorPairs, kManyHeads, kIsInPlace>(params, gpu);
  }
}

template <int kBytes, bool kIsNeox>
void launch_style(const Params& params, GpuContext& gpu) {
  if (!can_use_vectors(params)) {
    launch_tokens<kBytes, kIsNeox, 1, kManyHeads, false>(params, gpu);
  } else if (params.is_in_place) {
    launch_vectors<kBytes, kIsNeox, true>(params, gpu);
  } else {
    launch_vectors<kBytes, kIsNeox, false>(params, gpu);
  }
}

template <int kBytes>
void launch_width(const Params& params, GpuContext& gpu) {
  params.is_neox ? launch_style<kBytes, true>(params, gpu)
                 : launch_style<kBytes, false>(params, gpu);
}

}  // namespace

void run_gpu(const Params& params, GpuContext& gpu) {
  const bool is_wide = params.operands[kQuery].type == FloatType::kFloat32;
  is_wide ? launch_width<4>(params, gpu) : launch_width<2>(params, gpu);
}

}  // namespace dsa::rotary
