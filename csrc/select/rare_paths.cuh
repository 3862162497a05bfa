// The paths that few rows take. The emulator counts them, so that a test can tell that its input
// reached the one that it was made for. On a GPU, noting one compiles to nothing.
#pragma once

#include "platform/device.cuh"

namespace dsa::select {

enum class RarePath {
  kRefineThreshold,
  kSkipPlateau,
  kCompact,
  kSampleAgain,
  kDropThreshold,
  kFirstNarrowing,  // Each later round has the next number.
};

DSA_DEVICE void note_rare_path(RarePath path, int round = 0) {
  count_event(static_cast<int>(path) + round);
}

}  // namespace dsa::select
