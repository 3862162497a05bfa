// How a family's host code chooses among its implementations in build_scripts/manifest.py:
//
//   const auto score = choose("the indexer", gpu.device,
//                             {DSA_IMPLEMENTATION(indexer, sm90, sm90::score),
//                              DSA_IMPLEMENTATION(indexer, portable, portable::score)});
//
// For a form of call that one of them lacks, leave that one out of the list.
#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string>
#include <string_view>

#include "platform/context.h"
#include "platform/refusal.h"
#include "platform/target.h"

namespace dsa {

// sm90a is sm90 with the instructions that no other GPU has, not even a later one of its family.
constexpr std::string_view target_of(std::string_view architecture) {
  const bool is_specific = architecture.starts_with("sm") && architecture.ends_with('a');
  return architecture.substr(0, architecture.size() - is_specific);
}

template <class Function>
struct Implementation {
  Function* entry;  // Null in a build that left its sources out.
  std::array<std::string_view, std::size(kTargets)> architectures;

  bool runs_on(const DeviceInfo& device) const {
    const auto suits = [&](std::string_view each) {
      const std::string_view target = target_of(each);
      return target == device.target && (target == each || target == device.architecture);
    };
    return entry && (kPlatform == Platform::kEmulator || std::ranges::any_of(architectures, suits));
  }
};

// `entry` is a function that the implementation's sources define.
#define DSA_IMPLEMENTATION(family, name, entry) \
  ::dsa::Implementation<decltype(entry)> { DSA_FIELDS_##family##_##name(entry) }

// The entry of the first one that runs on the device. With none, it refuses in the name of `job`.
template <class Function>
Function* choose(const char* job, const DeviceInfo& device,
                 std::initializer_list<Implementation<Function>> implementations) {
  for (const auto& each : implementations) {
    if (each.runs_on(device)) return each.entry;
  }
  std::string served;
  for (const Target& target : kTargets) {
    const auto serves = [&](auto& each) {
      return std::ranges::count(each.architectures, target.name, target_of);
    };
    if (std::ranges::any_of(implementations, serves)) {
      served.append(served.empty() ? "" : ", ").append(target.name);
    }
  }
  refuse(job, " runs on ", served, " and on the CPU, but this GPU is ", device.architecture, ".");
}

}  // namespace dsa
