// Rotary embedding on the GPU. A thread takes the same chunk of a few consecutive heads of one
// token, so it loads its angles once. Threads are numbered by token, then group of heads, then
// chunk, which keeps blocks full and accesses coalesced at any shape.
#include "kernels/rotary/chunk.cuh"
#include "kernels/rotary/tuning.h"
#include "platform/runtime.cuh"

namespace dsa::rotary {
namespace {

// Division of numbers below 2^31 by one multiplication and a shift.
struct Divisor {
  uint32_t value;
  uint32_t multiplier;
  uint32_t shift;

  static Divisor of(uint32_t value) {
    uint32_t shift = 31;
    while ((uint64_t{1} << (shift - 31)) < value) ++shift;
    return {value, static_cast<uint32_t>(ceil_div<uint64_t>(uint64_t{1} << shift, value)), shift};
  }

  DSA_DEVICE uint32_t divide(uint32_t dividend) const {
    return static_cast<uint32_t>(uint64_t{dividend} * multiplier >> shift);
  }
};

constexpr int64_t kMaxThreads = (int64_t{1} << 31) - kThreads;  // Of one launch.

struct Plan {
  Params params;
  int64_t first_token;
  uint32_t threads;
  int32_t heads_per_thread;
  uint32_t first_group[kRoles];
  Divisor groups_per_token;
  Divisor chunks_per_head;
};

template <class Bits, int kPairs, bool kIsNeox, bool kIsInPlace>
DSA_KERNEL(kThreads, 8)
void rotary_heads(const Plan plan) {
  using HeadChunk = Chunk<Bits, kPairs, kIsNeox>;
  const Params& params = plan.params;

  // Find this thread's chunks. It needs only the parameters, so it overlaps the kernel ahead.
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t global_group = plan.chunks_per_head.divide(thread);
  const uint32_t local_token = plan.groups_per_token.divide(global_group);
  const int chunk = thread - global_group * plan.chunks_per_head.value;
  const uint32_t group = global_group - local_token * plan.groups_per_token.value;
  const int64_t token = plan.first_token + local_token;
  const int role = (group >= plan.first_group[kKey]) + (group >= plan.first_group[kValue]);
  const Operand& operand = params.operands[role];
  const int first_head = (group - plan.first_group[role]) * plan.heads_per_thread;
  const int heads = min(operand.heads - first_head, plan.heads_per_thread);

  const bool is_rotary = kIsInPlace || (role != kValue && 2 * kPairs * chunk < params.width);
  const bool is_neox = kIsNeox && is_rotary;
  const int offset = (is_neox ? 1 : 2) * kPairs * chunk * sizeof(Bits);
  const int gap = (is_neox ? params.width / 2 : kPairs) * sizeof(Bits);
  char* const in = operand.in.at(token, first_head) + offset;

  wait_for_prior_kernels();
  release_next_kernel();
  if (thread >= plan.threads) return;

  // The heads travel while the position does, so only the angles wait for it.
  const int64_t position = params.positions[token];
  const int64_t slot = !kIsInPlace && operand.buffer.data ? params.slots[token] : -1;
  HeadChunk chunks[kMaxHeadsPerThread];
#pragma unroll
  for (int i = 0; i < kMaxHeadsPerThread; ++i) {
    if (i < heads) chunks[i].load(in + i * operand.in.head_bytes, gap);
  }
  const bool rotates = is_rotary && is_within(position, params.cache_rows);
  Angles<kPairs> angles = {};
  if (rotates) angles.load(params, position, chunk);

#pragma unroll
  for (int i = 0; i < kMaxHeadsPerThread; ++i) {
    if (i >= heads) break;
    HeadChunk result = chunks[i];
    if constexpr (sizeof(Bits) == sizeof(float)) {
      result.template rotate<float>(angles);
    } else if (operand.type == FloatType::kBFloat16) {
      result.template rotate<BFloat16>(angles);
    } else {
      result.template rotate<Float16>(angles);
    }
    if (!rotates) result = chunks[i];
    if constexpr (kIsInPlace) {
      result.store(in + i * operand.in.head_bytes, gap);
    } else {
      if (operand.out.data) result.store(operand.out.at(token, first_head + i) + offset, gap);
      if (is_within(slot, params.slot_count)) {
        result.store(operand.buffer.at(slot, first_head + i) + offset, gap);
      }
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

template <class Bits, int kPairs, bool kIsNeox, bool kIsInPlace>
void launch_tokens(const Params& params, GpuContext& gpu) {
  const int chunks = (params.is_in_place ? params.width : params.head_size) / (2 * kPairs);
  int64_t heads = 0;
  for (const Operand& operand : params.operands) heads += operand.heads;

  Plan plan{};
  plan.params = params;
  plan.heads_per_thread = heads_per_thread(params.tokens * heads * chunks, gpu.device);
  uint32_t groups = 0;
  for (int role = 0; role < kRoles; ++role) {
    plan.first_group[role] = groups;
    groups += ceil_div(params.operands[role].heads, plan.heads_per_thread);
  }
  plan.groups_per_token = Divisor::of(groups);
  plan.chunks_per_head = Divisor::of(chunks);

  const int64_t threads_per_token = int64_t{groups} * chunks;
  const int64_t tokens_per_launch = kMaxThreads / threads_per_token;
  for (; plan.first_token < params.tokens; plan.first_token += tokens_per_launch) {
    plan.threads = min(params.tokens - plan.first_token, tokens_per_launch) * threads_per_token;
    launch<rotary_heads<Bits, kPairs, kIsNeox, kIsInPlace>>(
        {.grid = ceil_div<uint32_t>(plan.threads, kThreads), .block = kThreads}, gpu, plan);
  }
}

template <class Bits, bool kIsNeox>
void launch_style(const Params& params, GpuContext& gpu) {
  if (!can_use_vectors(params)) return launch_tokens<Bits, 1, kIsNeox, false>(params, gpu);
  if (params.is_in_place) return launch_tokens<Bits, kVectorPairs, kIsNeox, true>(params, gpu);
  launch_tokens<Bits, kVectorPairs, kIsNeox, false>(params, gpu);
}

template <class Bits>
void launch_width(const Params& params, GpuContext& gpu) {
  params.is_neox ? launch_style<Bits, true>(params, gpu) : launch_style<Bits, false>(params, gpu);
}

}  // namespace

void run_gpu(const Params& params, GpuContext& gpu) {
  const bool is_wide = params.operands[kQuery].type == FloatType::kFloat32;
  is_wide ? launch_width<uint32_t>(params, gpu) : launch_width<uint16_t>(params, gpu);
}

}  // namespace dsa::rotary
