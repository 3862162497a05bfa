// Quantising on the CPU, a group at a time.
#include <cstring>

#include "kernels/quantize/group.h"
#include "platform/cpu_isa.h"

namespace dsa::quantize {
namespace {

// Below this a thread's wake-up costs more than its share of the work.
constexpr uint32_t kGroupsPerTask = 512;

template <int kCount>
[[gnu::always_inline]] inline void widen(const Input& in, const char* first,
                                         float (&values)[kCount]) {
  if (in.element_bytes != size_of(in.type)) {
    for (int i = 0; i < kCount; ++i) values[i] = read_float(in.type, first + i * in.element_bytes);
  } else if (in.type == FloatType::kFloat32) {
    std::memcpy(values, first, sizeof(values));
  } else if (in.type == FloatType::kFloat16) {
    for (int i = 0; i < kCount; ++i) values[i] = read_float(FloatType::kFloat16, first + 2 * i);
  } else {
    for (int i = 0; i < kCount; ++i) values[i] = read_float(FloatType::kBFloat16, first + 2 * i);
  }
}

// Returns the group's scale.
[[gnu::always_inline]] inline float quantize_group(const Params& params, const char* first,
                                                   const Place& place) {
  float values[kGroupSize];
  widen(params.in, first, values);
  if (params.has_hadamard) {
    butterflies(values);
    for (float& value : values) value *= kHadamardNorm;
  }
  const float divisor = divisor_of(largest_magnitude(values), params);
  Float8E4m3 bytes[kGroupSize];
  for (int i = 0; i < kGroupSize; ++i) bytes[i] = round_to<Float8E4m3>(values[i] / divisor);
  uint32_t words[kPieces][kPieceSize / 4];
  std::memcpy(words, bytes, sizeof(words));
  for (int piece = 0; piece < kPieces; ++piece) {
    for (uint32_t& word : words[piece]) word = params.is_fnuz ? halved_as_fnuz(word) : word;
    std::memcpy(place.first_piece + piece * place.piece_stride, words[piece], kPieceSize);
  }
  return scale_of(divisor, params);
}

template <Job kJob>
[[gnu::always_inline]] inline void quantize_row(const Params& params, uint32_t row) {
  const int64_t slot = kJob == Job::kQueries ? 0 : params.slots[row];
  if (kJob != Job::kQueries && !is_within(slot, params.slot_count)) {
    return params.faults.note_slot(row, slot, params.slot_count);
  }
  for (uint32_t group = 0; group < params.groups; ++group) {
    const Place place = place_of<kJob>(params, row, group, slot);
    float scale = quantize_group(params, params.in.at(row, group), place);
    if (kJob == Job::kQueries)
      scale *= read_float(params.weights.type, params.weights.at(row, group));
    *place.scale = round_to<float>(scale);
  }
  if constexpr (kJob == Job::kAttentionKeys) {
    float values[cache::AttentionKey::kRopeSize];
    widen(params.in, params.in.at(row, params.groups), values);
    BFloat16* rope = params.attention_cache[slot].rope;
    for (const float value : values) *rope++ = round_to<BFloat16>(value);
  }
}

}  // namespace

void run_cpu(const Params& params, const CpuContext& cpu) {
  visit_job(params.job, [&]<Job kJob>() {
    cpu.parallel_for(params.rows, ceil_div(kGroupsPerTask, params.groups),
                     [&](int64_t begin, int64_t end) {
                       run_vectorised([&]<Isa>() __attribute__((always_inline)) {
                         for (int64_t row = begin; row < end; ++row)
                           quantize_row<kJob>(params, row);
                       });
                     });
  });
}

}  // namespace dsa::quantize
