// Rotary embedding on the CPU.
#include <cstring>
#include <vector>

#include "kernels/rotary/rotary.h"
#include "platform/cpu_isa.h"

namespace dsa::rotary {
namespace {

// Below this a thread's wake-up costs more than its share of the work.
constexpr int64_t kElementsPerTask = 32768;

template <class Element>
void widen(const char* row, int width, float* angles) {
  for (int i = 0; i < width; ++i) angles[i] = to_float(reinterpret_cast<const Element*>(row)[i]);
}

template <class Element>
void rotate_pair(Element& x, Element& y, float cosine, float sine) {
  const Pair result = rotated({to_float(x), to_float(y)}, cosine, sine);
  x = round_to<Element>(result.x);
  y = round_to<Element>(result.y);
}

template <class Element>
void rotate_head(Element* __restrict head, const float* __restrict angles, int pairs,
                 bool is_neox) {
  const float* sines = angles + pairs;
  if (is_neox) {
    // The halves never overlap. GCC's own test of that keeps narrow heads out of the vector loop.
#pragma GCC ivdep
    for (int i = 0; i < pairs; ++i) rotate_pair(head[i], head[pairs + i], angles[i], sines[i]);
  } else {
    for (int i = 0; i < pairs; ++i) rotate_pair(head[2 * i], head[2 * i + 1], angles[i], sines[i]);
  }
}

// `angles` is null where the token is not to be rotated.
template <class Element>
void process_heads(const Params& params, const Operand& operand, int64_t token,
                   const float* angles) {
  const size_t head_bytes = params.head_size * sizeof(Element);
  const bool is_stored = operand.buffer.data && is_within(params.slots[token], params.slot_count);
  for (int32_t head = 0; head < operand.heads; ++head) {
    char* result = operand.in.at(token, head);
    if (operand.out.data) {
      char* out = operand.out.at(token, head);
      if (out != result) std::memmove(out, result, head_bytes);
      result = out;
      if (angles) {
        rotate_head(reinterpret_cast<Element*>(out), angles, params.width / 2, params.is_neox);
      }
    }
    if (is_stored) std::memmove(operand.buffer.at(params.slots[token], head), result, head_bytes);
  }
}

void process_tokens(const Params& params, int64_t begin, int64_t end) {
  std::vector<float> angles(params.width);
  for (int64_t token = begin; token < end; ++token) {
    const int64_t position = params.positions[token];
    const bool rotates = is_within(position, params.cache_rows);
    if (rotates) {
      visit_float_type(params.cache_type, [&]<class Element>(Element) {
        widen<Element>(params.cache + position * params.cache_row_bytes, params.width,
                       angles.data());
      });
    } else {
      params.faults.note_outside(Fault::kPosition, token, position, params.cache_rows);
    }
    if (params.slots.data && !is_within(params.slots[token], params.slot_count)) {
      params.faults.note_slot(token, params.slots[token], params.slot_count);
    }
    for (const Operand& operand : params.operands) {
      visit_float_type(operand.type, [&]<class Element>(Element) {
        process_heads<Element>(params, operand, token, rotates ? angles.data() : nullptr);
      });
    }
  }
}

#if defined(__x86_64__)
// Plain x86-64 calls a library for each fused multiply-add.
[[gnu::target("avx2,fma"), gnu::flatten]] void process_tokens_avx2(const Params& params,
                                                                   int64_t begin, int64_t end) {
  process_tokens(params, begin, end);
}
#endif

}  // namespace

void run_cpu(const Params& params, const CpuContext& cpu) {
  auto* process = process_tokens;
#if defined(__x86_64__)
  if (widest_isa() != Isa::kBaseline) process = process_tokens_avx2;
#endif
  int64_t elements = 0;
  for (const Operand& operand : params.operands) elements += int64_t{operand.heads} * params.width;
  cpu.parallel_for(params.tokens, ceil_div(kElementsPerTask, elements),
                   [&](int64_t begin, int64_t end) { process(params, begin, end); });
}

}  // namespace dsa::rotary
