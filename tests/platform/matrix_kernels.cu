// One warp runs each name of platform/matrix.cuh on plain arrays, for test_matrix.py. This builds
// with nvcc, and as C++ for the emulator.
#include "platform/matrix.cuh"
#include "run_kernel.cuh"

namespace dsa {

template <class Fragment, int kColumns>
DSA_DEVICE Fragment fragment_of(const uint16_t* matrix) {
  Fragment fragment = {};
  for (int i = 0; i < Fragment::kElements; ++i) {
    const auto [row, column] = Fragment::place(lane_index(), i);
    fragment.words[i / 2] |= uint32_t{matrix[row * kColumns + column]} << i % 2 * 16;
  }
  return fragment;
}

// `in` has the left matrix and then the right one. Their product is added to `out`.
template <class Element>
DSA_KERNEL(kWarpSize, 1)
void product(Arrays arrays) {
  const auto* left = static_cast<const uint16_t*>(arrays.in);
  const auto element = [&](int i) -> float& {
    const auto [row, column] = SumFragment::place(lane_index(), i);
    return static_cast<float*>(arrays.out)[row * kMatrixColumns + column];
  };
  SumFragment sum;
  for (int i = 0; i < sum.kElements; ++i) sum.values[i] = element(i);
  multiply_add(
      sum, fragment_of<LeftFragment<Element>, kMatrixDepth>(left),
      fragment_of<RightFragment<Element>, kMatrixColumns>(left + kMatrixRows * kMatrixDepth));
  for (int i = 0; i < sum.kElements; ++i) element(i) = sum.values[i];
}

// `in` has the rows of four tiles, which lie in shared memory in reverse. `out` gets each lane's.
template <bool kTransposes>
DSA_KERNEL(kWarpSize, 1)
void tiles(Arrays arrays) {
  Bytes16& row = reinterpret_cast<Bytes16*>(shared_memory())[kWarpSize - 1 - lane_index()];
  row = static_cast<const Bytes16*>(arrays.in)[lane_index()];
  __syncthreads();
  static_cast<Tiles*>(arrays.out)[lane_index()] =
      kTransposes ? load_tiles_transposed(&row) : load_tiles(&row);
}

// `in` has 16 bytes for each lane, and `out` gets them as fp32.
template <Form kForm, Pairing kPairing, Nan kNan>
DSA_KERNEL(kWarpSize, 1)
void widen(Arrays arrays) {
  for (int i = lane_index(); i < 4 * kWarpSize; i += kWarpSize) {
    const auto [first, second] =
        widen_e4m3<kForm, kPairing, kNan>(static_cast<const uint32_t*>(arrays.in)[i]);
    for (int j = 0; j < 4; ++j) {
      const Float16 element{static_cast<uint16_t>((j < 2 ? first : second) >> j % 2 * 16)};
      static_cast<float*>(arrays.out)[4 * i + j] = to_float(element) * kWidenedUnit<kForm>;
    }
  }
}

EXPORT(product_float16, product<Float16>)
EXPORT(product_bfloat16, product<BFloat16>)
EXPORT(tiles_plain, tiles<false>)
EXPORT(tiles_transposed, tiles<true>)
EXPORT(widen_sm80_adjacent, widen<Form::kSm80, Pairing::kAdjacent, Nan::kKept>)
EXPORT(widen_sm80_alternate, widen<Form::kSm80, Pairing::kAlternate, Nan::kKept>)
EXPORT(widen_sm90_adjacent, widen<Form::kSm90, Pairing::kAdjacent, Nan::kKept>)
EXPORT(widen_sm90_alternate, widen<Form::kSm90, Pairing::kAlternate, Nan::kKept>)
EXPORT(widen_without_nan, widen<Form::kSm80, Pairing::kAdjacent, Nan::kUnspecified>)

}  // namespace dsa
