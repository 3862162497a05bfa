// Runs code in the widest vectors that this CPU has, so that one wheel serves every x86-64.
#pragma once

#include <cstdlib>
#include <string_view>

#define DSA_ALWAYS_INLINE [[gnu::always_inline]] inline

namespace dsa {

// Both of the wider ones have fused multiply-adds. Other processors have only the baseline.
enum class Isa { kBaseline, kAvx2, kAvx512 };

constexpr int float_lanes(Isa isa) { return isa == Isa::kAvx512 ? 16 : isa == Isa::kAvx2 ? 8 : 4; }

template <int kLanes>
struct Floats {
  typedef float Vector __attribute__((vector_size(kLanes * sizeof(float)), aligned(4)));
};

#if defined(__x86_64__)
// ATEN_CPU_CAPABILITY, torch's own switch, lowers the choice here as well.
inline Isa widest_isa() {
  static const Isa widest = [] {
    const char* variable = std::getenv("ATEN_CPU_CAPABILITY");
    const std::string_view limit = variable ? variable : "";
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
    const bool has_avx512 =
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    if (!has_avx2 || limit == "default") return Isa::kBaseline;
    return !has_avx512 || limit == "avx2" ? Isa::kAvx2 : Isa::kAvx512;
  }();
  return widest;
}

template <class Work>
[[gnu::target("avx2,fma,bmi,bmi2")]] void run_with_avx2(const Work& work) {
  work.template operator()<Isa::kAvx2>();
}

template <class Work>
[[gnu::target("avx512bw,avx512vl,fma,bmi,bmi2")]] void run_with_avx512(const Work& work) {
  work.template operator()<Isa::kAvx512>();
}
#endif

// `work` is a lambda with an Isa as its template parameter. Only what is inlined takes on the
// instruction set, so it must be always_inline.
template <class Work>
void run_vectorised(const Work& work) {
#if defined(__x86_64__)
  if (widest_isa() == Isa::kAvx512) return run_with_avx512(work);
  if (widest_isa() == Isa::kAvx2) return run_with_avx2(work);
#endif
  work.template operator()<Isa::kBaseline>();
}

}  // namespace dsa
