// The widest vectors that this CPU has, so that one wheel serves every x86-64.
#pragma once

#include <cstdlib>
#include <string_view>

namespace dsa {

#if defined(__x86_64__)
enum class Isa { kBaseline, kAvx2, kAvx512 };

// ATEN_CPU_CAPABILITY, torch's own switch, lowers the choice here as well.
inline Isa widest_isa() {
  const char* variable = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view limit = variable ? variable : "";
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (!has_avx2 || limit == "default") return Isa::kBaseline;
  return !has_avx512 || limit == "avx2" ? Isa::kAvx2 : Isa::kAvx512;
}
#endif

}  // namespace dsa
