// The GPU target table of build_scripts/manifest.py, for host code.
#pragma once

#include <string>
#include <string_view>

#include "platform/context.h"
#include "targets.h"

namespace dsa {

struct Target {
  const char* name;
  bool uses_clusters;
  int block_shared_bytes;
  int topk_shared_bytes;
  Fp8Products fp8_products;
  bool is_tegra;
};

inline constexpr Target kTargets[] = {DSA_TARGET_ROWS};

// Null if the table has no such row.
inline const Target* find_target(std::string_view name) {
  for (const Target& target : kTargets) {
    if (name == target.name) return &target;
  }
  return nullptr;
}

inline bool is_built(const Target& target) {
  const std::string word = std::string(" ") + target.name + " ";
  return std::string_view(" " DSA_BUILT_TARGETS " ").find(word) != std::string_view::npos;
}

}  // namespace dsa
