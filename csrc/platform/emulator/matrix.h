// The names of platform/matrix.cuh in plain code, for the emulator.
#pragma once

#include "platform/fp8.h"

namespace dsa {

template <class Element>
void multiply_add(SumFragment& sum, const LeftFragment<Element>& left,
                  const RightFragment<Element>& right) {
  struct Operands {
    float left[kMatrixRows][kMatrixDepth], right[kMatrixDepth][kMatrixColumns];
  };
  const int lane = lane_index();
  const auto spread = [lane](const auto& fragment, auto& matrix) {
    const auto elements = bit_cast<std::array<Element, sizeof(fragment) / 2>>(fragment);
    for (int i = 0; i < fragment.kElements; ++i) {
      const auto [row, column] = fragment.place(lane, i);
      matrix[row][column] = to_float(elements[i]);
    }
  };
  Operands& operands = emulator::warp_table<Operands>();
  spread(left, operands.left);
  spread(right, operands.right);
  warp_sync();
  for (int i = 0; i < sum.kElements; ++i) {
    const auto [row, column] = sum.place(lane, i);
    double exact = sum.values[i];
    for (int k = 0; k < kMatrixDepth; ++k) {
      exact += double{operands.left[row][k]} * operands.right[k][column];
    }
    sum.values[i] = static_cast<float>(exact);
  }
}

namespace emulator {

using TileRows = std::array<std::array<std::array<uint16_t, 8>, 8>, 4>;

inline const TileRows& gather_tiles(const void* shared_row) {
  TileRows& tiles = warp_table<TileRows>();
  tiles[lane_index() / 8][lane_index() % 8] =
      bit_cast<std::array<uint16_t, 8>>(load_vector(shared_row));
  warp_sync();
  return tiles;
}

}  // namespace emulator

inline Tiles load_tiles(const void* shared_row) {
  const auto& rows = emulator::gather_tiles(shared_row);
  const int row = lane_index() / 4, column = lane_index() % 4 * 2;
  Tiles tiles;
  for (int i = 0; i < 4; ++i) {
    tiles.words[i] = rows[i][row][column] | uint32_t{rows[i][row][column + 1]} << 16;
  }
  return tiles;
}

inline Tiles load_tiles_transposed(const void* shared_row) {
  const auto& rows = emulator::gather_tiles(shared_row);
  const int column = lane_index() / 4, row = lane_index() % 4 * 2;
  Tiles tiles;
  for (int i = 0; i < 4; ++i) {
    tiles.words[i] = rows[i][row][column] | uint32_t{rows[i][row + 1][column]} << 16;
  }
  return tiles;
}

// As on an H100.
template <Form kForm>
inline constexpr float kWidenedUnit = kForm == Form::kSm90 ? 1 : 256;

template <Form kForm, Pairing kPairing = Pairing::kAdjacent, Nan kNan = Nan::kKept>
Float16Pairs widen_e4m3(uint32_t word) {
  const auto bytes = bit_cast<std::array<Float8E4m3, 4>>(word);
  const auto widen = [&](int i) {
    const float value = to_float(bytes[i]);
    return kNan == Nan::kKept || value == value ? value / kWidenedUnit<kForm> : 1;
  };
  const auto pair = [&](int low, int high) {
    return round_two_to<Float16>(widen(low), widen(high));
  };
  if (kPairing == Pairing::kAlternate) return {pair(0, 2), pair(1, 3)};
  return {pair(0, 1), pair(2, 3)};
}

}  // namespace dsa
