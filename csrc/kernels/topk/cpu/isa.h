// Runs code in the widest vectors that this CPU has, so that one wheel serves every x86-64.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

#if defined(__x86_64__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define DSA_ALWAYS_INLINE [[gnu::always_inline]] inline

namespace dsa::topk::cpu {

// Bit i tells whether bytes[i] is negative. Compilers do not find this instruction themselves.
DSA_ALWAYS_INLINE uint64_t sign_bits_of_16(const int8_t* bytes) {
#if defined(__x86_64__)
  return _mm_movemask_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
#elif defined(__aarch64__)
  const uint8x16_t weights = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
  const uint8x16_t bits = vandq_u8(vcltzq_s8(vld1q_s8(bytes)), weights);
  return vaddv_u8(vget_low_u8(bits)) | uint64_t{vaddv_u8(vget_high_u8(bits))} << 8;
#else
  uint16_t bits = 0;
  for (int i = 0; i < 16; ++i) bits |= bytes[i] >> 7 & 1 << i;
  return bits;
#endif
}

#if defined(__x86_64__)
enum class Isa { kBaseline, kAvx2, kAvx512 };

// ATEN_CPU_CAPABILITY, torch's own switch, lowers the choice here as well.
inline Isa widest_isa() {
  const char* variable = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view limit = variable ? variable : "";
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
                        __builtin_cpu_supports("bmi2");
  const bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (!has_avx2 || limit == "default") return Isa::kBaseline;
  return !has_avx512 || limit == "avx2" ? Isa::kAvx2 : Isa::kAvx512;
}

template <class Work>
[[gnu::target("avx2,bmi,bmi2")]] void run_with_avx2(const Work& work) {
  work();
}

template <class Work>
[[gnu::target("avx512bw,avx512vl,bmi,bmi2")]] void run_with_avx512(const Work& work) {
  work();
}
#endif

// Only what is inlined takes on the instruction set, so `work` must be always_inline.
template <class Work>
void run_vectorised(const Work& work) {
#if defined(__x86_64__)
  static const Isa isa = widest_isa();
  if (isa == Isa::kAvx512) return run_with_avx512(work);
  if (isa == Isa::kAvx2) return run_with_avx2(work);
#endif
  work();
}

}  // namespace dsa::topk::cpu
