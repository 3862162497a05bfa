// Rotary embedding on the GPU. A thread takes the same chunk of a few consecutive heads of one
// token, so it loads its angles once. Threads are numbered by token, then group of heads, then
// chunk, which keeps blocks full and accesses coalesced at any shape.
#include "kernels/rotary/chunk.cuh"
#include "kernels/rotary/tuning.h"
#include "platform/overlap.cuh"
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
  int32_t cache_bytes;  // Of an element.
  uint32_t first_group[kRoles];
  Divisor groups_per_token;
  Divisor chunks_per_head;
};

template <class Element, class HeadChunk, int kHeads, int kPairs>
DSA_DEVICE void rotate_all(HeadChunk (&chunks)[kHeads], const Angles<kPairs>& angles) {
#pragma unroll
  for (HeadChunk& chunk : chunks) chunk.template rotate<Element>(angles);
}

template <class HeadChunk, int kHeads>
DSA_DEVICE void store_all(const HeadChunk (&chunks)[kHeads], int heads, char* first,
                          int64_t head_bytes, int gap) {
#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    if (i == 0 || i < heads) chunks[i].store(first + i * head_bytes, gap);
  }
}

// fp16 and bf16 share the kernel of 2-byte elements, which lets a query and a key differ in type.
template <int kBytes, bool kIsNeox, int kPairs, int kHeads, bool kIsInPlace>
DSA_KERNEL(kThreads, kBlocksPerMultiprocessor)
void rotary_heads(const Plan plan) {
  const Params& params = plan.params;

  // Find this thread's chunks. It needs only the parameters, so it overlaps the kernel ahead.
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x;
  if (thread >= plan.threads) return;
  const uint32_t global_group = plan.chunks_per_head.divide(thread);
  const uint32_t local_token = plan.groups_per_token.divide(global_group);
  const int chunk = thread - global_group * plan.chunks_per_head.value;
  const uint32_t group = global_group - local_token * plan.groups_per_token.value;
  const int64_t token = plan.first_token + local_token;
  int role = group >= plan.first_group[kKey] ? kKey : kQuery;
  if (!kIsInPlace && group >= plan.first_group[kValue]) role = kValue;
  const Operand& operand = params.operands[role];
  const int first_head = (group - plan.first_group[role]) * kHeads;
  const int heads = operand.heads - first_head;

  // A value, and a head's elements past the rotary width, move as plain runs.
  const bool is_rotary = kIsInPlace || (role != kValue && 2 * kPairs * chunk < params.width);
  const bool is_split = kIsNeox && is_rotary;
  const int offset = (is_split ? 1 : 2) * kPairs * chunk * kBytes;
  const int gap = (is_split ? params.width / 2 : kPairs) * kBytes;
  char* const in = operand.in.at(token, first_head) + offset;
  const char* const position_address = params.positions.at(token);
  const int cosine_offset = chunk * kPairs * plan.cache_bytes;
  const int sine_offset = cosine_offset + params.width / 2 * plan.cache_bytes;
  const bool is_bfloat = operand.type == FloatType::kBFloat16;

  wait_for_prior_kernels_with(in, position_address);
  release_next_kernel();

  // The heads travel while the position does, so only the angles wait for it.
  const int64_t position = params.positions.read(position_address);
  const int64_t slot = !kIsInPlace && operand.buffer.data ? params.slots[token] : -1;
  Chunk<kBytes, kPairs, kIsNeox> chunks[kHeads] = {};
#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    if (i == 0 || i < heads) chunks[i].load(in + i * operand.in.head_bytes, gap);
  }

  if (is_rotary && is_within(position, params.cache_rows)) {
    const char* row = params.cache + position * params.cache_row_bytes;
    Angles<kPairs> angles;
    angles.load(params.cache_type, row + cosine_offset, row + sine_offset);
    if constexpr (kBytes == sizeof(float)) {
      rotate_all<float>(chunks, angles);
    } else if (is_bfloat) {
      rotate_all<BFloat16>(chunks, angles);
    } else {
      rotate_all<Float16>(chunks, angles);
    }
  }

  if constexpr (kIsInPlace) {
    store_all(chunks, heads, in, operand.in.head_bytes, gap);
  } else {
    if (const Heads& out = operand.out; out.data) {
      store_all(chunks, heads, out.at(token, first_head) + offset, out.head_bytes, gap);
    }
    if (const Heads& buffer = operand.buffer; is_within(slot, params.slot_count)) {
      store_all(chunks, heads, buffer.at(slot, first_head) + offset, buffer.head_bytes, gap);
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

template <int kBytes, bool kIsNeox, int kPairs, int kHeads, bool kIsInPlace>
void launch_tokens(const Params& params, GpuContext& gpu) {
  Plan plan{};
  plan.params = params;
  plan.cache_bytes = size_of(params.cache_type);
  uint32_t groups = 0;
  for (int role = 0; role < kRoles; ++role) {
    plan.first_group[role] = groups;
    groups += ceil_div(params.operands[role].heads, kHeads);
  }
  plan.groups_per_token = Divisor::of(groups);
  plan.chunks_per_head = Divisor::of(moved_elements(params) / (2 * kPairs));

  const int64_t threads_per_token = int64_t{groups} * plan.chunks_per_head.value;
  const int64_t tokens_per_launch = kMaxThreads / threads_per_token;
  for (; plan.first_token < params.tokens; plan.first_token += tokens_per_launch) {
    plan.threads = min(params.tokens - plan.first_token, tokens_per_launch) * threads_per_token;
    launch<rotary_heads<kBytes, kIsNeox, kPairs, kHeads, kIsInPlace>>(
        {.grid = ceil_div<uint32_t>(plan.threads, kThreads), .block = kThreads}, gpu, plan);
  }
}

template <int kBytes, bool kIsNeox, int kHeads>
void launch_vectors(const Params& params, GpuContext& gpu) {
  if (params.is_in_place) {
    launch_tokens<kBytes, kIsNeox, kVectorPairs, kHeads, true>(params, gpu);
  } else {
    launch_tokens<kBytes, kIsNeox, kVectorPairs, kHeads, false>(params, gpu);
  }
}

template <int kBytes, bool kIsNeox>
void launch_style(const Params& params, GpuContext& gpu) {
  if (!can_use_vectors(params)) {
    return launch_tokens<kBytes, kIsNeox, 1, kManyHeads, false>(params, gpu);
  }
  int64_t heads = 0;
  for (const Operand& operand : params.operands) heads += operand.heads;
  if (wants_many_heads(params.tokens * heads * moved_elements(params), gpu.device)) {
    launch_vectors<kBytes, kIsNeox, kManyHeads>(params, gpu);
  } else {
    launch_vectors<kBytes, kIsNeox, 1>(params, gpu);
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
