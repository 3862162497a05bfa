// A warp's matrix instructions for FP8: the dot products of 16 keys with 16 heads, all of 128
// elements, in fp32. The elements are of the one FP8 type that the GPU has.
//
// Four lanes share a vector, and each holds a quarter of its bytes. Any bytes will do, so long as
// keys and heads agree. All lanes must make each call. Each vendor's header has the same names:
//
//   kCanMultiply<form>     whether the target being compiled has that form. If not, a kernel of
//   that
//                          form is never launched, and must be empty
//   as_keys, as_heads      an operand, from the lane's quarters. It may be used many times
//   multiply               the lane's dot products, each kDotFactor<form> times its value. Its bits
//                          are the hardware's own, but depend only on its key and its head
//   kProductsInFlight      how many more products to start before one's results are read
//   settle                 a sum of products is computed here, and no later
//   end_product            follows the start of a product and the sums of an earlier one. The
//                          compiler interleaves those two, and moves neither past this point
//   keep_in_order          no load or product is moved past it
//   fold_quarters          of two lanes that are so many quarters apart, the lower gets the sum of
//                          their `low`, and the upper that of their `high`
#pragma once

#include "platform/context.h"
#include "platform/device.cuh"

namespace dsa {

// A GPU without FP8 products widens the elements to fp16, which is exact.
enum class DotForm { kFp8, kWidened };

inline constexpr int kDotVectors = 16;
inline constexpr int kQuarters = 4;
// Of the keys, and of the heads, a lane has a quarter of so many.
inline constexpr int kHeldVectors = kDotVectors * kQuarters / kWarpSize;

// A lane's part in a product. It follows from the layouts of NVIDIA's m16n8 and of AMD's 16x16.
struct DotLane {
  static constexpr bool kIsCdna = kArchitecture == Architecture::kCdna;
  static constexpr int kHeads = kDotVectors / kQuarters;  // Whose results it gets.

  int lane;

  static DSA_HOST_DEVICE constexpr int first_of_quarter(int quarter) {
    return kIsCdna ? quarter * kDotVectors : quarter;
  }

  // Which quarter of which keys it gives to as_keys().
  DSA_HOST_DEVICE constexpr int quarter() const { return kIsCdna ? lane / 16 : lane % 4; }
  DSA_HOST_DEVICE constexpr int held_key(int held) const {
    return kIsCdna ? lane % 16 : lane / 4 + 8 * held;
  }

  // The same for as_heads(). Neighbouring lanes share a head, so that their loads coalesce. On
  // NVIDIA GPUs the heads are permuted, so that there too a lane's results are of adjacent ones.
  DSA_HOST_DEVICE constexpr int head_quarter() const { return lane % 4; }
  DSA_HOST_DEVICE constexpr int held_head(int held) const {
    return kIsCdna ? lane / 4 : lane / 8 * 4 + 2 * held + lane / 4 % 2;
  }

  DSA_HOST_DEVICE constexpr int first_result_head() const { return kHeads * quarter(); }
};

struct Quarters {
  Bytes16 halves[kHeldVectors][2];
};

// Of held_key(held) with the head first_result_head() + i.
struct Dots {
  float values[kHeldVectors][DotLane::kHeads];
};

}  // namespace dsa

#if defined(DSA_PLATFORM_EMULATOR)
#include "platform/emulator/fp8_dots.h"
#elif defined(DSA_PLATFORM_ROCM)
#include "platform/amd/fp8_dots.cuh"
#else
#include "platform/nvidia/fp8_dots.cuh"
#endif
