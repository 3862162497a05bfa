// The names of platform/matrix.cuh on NVIDIA GPUs, sm80 and later.
#pragma once

namespace dsa {

#define DSA_MULTIPLY_ADD(Element, type)                                                      \
  DSA_DEVICE void multiply_add(SumFragment& sum, const LeftFragment<Element>& left,          \
                               const RightFragment<Element>& right) {                        \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                               \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"               \
        : "+f"(sum.values[0]), "+f"(sum.values[1]), "+f"(sum.values[2]), "+f"(sum.values[3]) \
        : "r"(left.words[0]), "r"(left.words[1]), "r"(left.words[2]), "r"(left.words[3]),    \
          "r"(right.words[0]), "r"(right.words[1]));                                         \
  }
DSA_MULTIPLY_ADD(Float16, "f16")
DSA_MULTIPLY_ADD(BFloat16, "bf16")
#undef DSA_MULTIPLY_ADD

// They are volatile, so that they stay between the barriers around them.
#define DSA_LOAD_TILES(name, instruction)                                            \
  DSA_DEVICE Tiles name(const void* shared_row) {                                    \
    Tiles tiles;                                                                     \
    asm volatile(instruction ".shared.b16 {%0, %1, %2, %3}, [%4];"                   \
                 : "=r"(tiles.words[0]), "=r"(tiles.words[1]), "=r"(tiles.words[2]), \
                   "=r"(tiles.words[3])                                              \
                 : "r"(shared_address(shared_row)));                                 \
    return tiles;                                                                    \
  }
DSA_LOAD_TILES(load_tiles, "ldmatrix.sync.aligned.m8n8.x4")
DSA_LOAD_TILES(load_tiles_transposed, "ldmatrix.sync.aligned.m8n8.x4.trans")
#undef DSA_LOAD_TILES

// Each hexadecimal digit chooses a byte. With 8 added, it gives that byte's sign in every bit.
template <uint32_t kChoice>
DSA_DEVICE uint32_t choose_bytes(uint32_t word) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "n"(kChoice));
  return word;
}

// sm89 and later convert in one instruction. sm90 does so only in its own form of a kernel, so that
// an H100 can test all that an A100 runs.
template <Form kForm>
inline constexpr bool kConvertsE4m3 =
    kArchitectureNumber >= 89 && (kArchitectureNumber != 90 || kForm == Form::kSm90);

template <Form kForm>
inline constexpr float kWidenedUnit = kConvertsE4m3<kForm> ? 1 : 256;

// Moved to the top of an fp16's fields, the bits of an e4m3 mean 2^-8 of its value, be it normal
// or not. Only NaN has all seven set, and so carries into the exponent's top bit.
template <int kLowByte, int kHighByte, Nan kNan>
DSA_DEVICE uint32_t move_two_e4m3(uint32_t word) {
  constexpr uint32_t kChoice = 0x8080 | kHighByte * 0x1100 | kLowByte * 0x11;
  const uint32_t pair = choose_bytes<kChoice>(word) << 7 & 0xbf80bf80;
  return kNan == Nan::kKept ? pair | ((pair + 0x00800080) & 0x40004000) : pair;
}

template <Form kForm, Pairing kPairing = Pairing::kAdjacent, Nan kNan = Nan::kKept>
DSA_DEVICE Float16Pairs widen_e4m3(uint32_t word) {
  constexpr bool kAlternates = kPairing == Pairing::kAlternate;
  if constexpr (!kConvertsE4m3<kForm>) {
    return {move_two_e4m3<0, kAlternates ? 2 : 1, kNan>(word),
            move_two_e4m3<kAlternates ? 1 : 2, 3, kNan>(word)};
  } else {
    Float16Pairs pairs;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;\n"
        "cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
        : "=r"(pairs.first), "=r"(pairs.second)
        : "r"(kAlternates ? choose_bytes<0x3120>(word) : word));
    return pairs;
  }
}

}  // namespace dsa
