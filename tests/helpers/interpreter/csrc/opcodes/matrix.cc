// The v_mfma_* opcodes: D = A B + C over a whole wave, where D is 16x16 or 32x32.
//
// With `size` for 16 or 32, lane l is place l % size of group l / size:
//
//   A, B   Its place is A's row, or B's column. The groups take turns at runs of k, and a run is
//          all that a lane holds, or 16 bytes if it holds more.
//   C, D   Its place is the column. The groups take turns at runs of four rows.
//   scale  Its place is as for A or B, and group g scales k from 32 g to 32 g + 31.
//
// The sum is made in fp64 and rounded once. The hardware's last bits may differ. No test can see an
// order of k that A and B share, unless they have scales or differ in width, and then it changes no
// result either. The int8, fp64, xf32, 6-bit, sparse and several-block forms are not here.
#include "interpreter.h"
#include "opcodes/narrow.h"

namespace {

// The first five are the values of cbsz and blgp. 2 and 3 are the 6-bit kinds, which are refused.
enum Type { kFp8, kBf8, kFp4 = 4, kFp16, kBf16, kFp32, kChosen };

struct Shape {
  int size, depth;
  Type a, b;
};
std::vector<Shape> shapes;  // An opcode's variant is its index here.

int bits_of(Type type) { return type == kFp4 ? 4 : type == kFp32 ? 32 : type >= kFp16 ? 16 : 8; }

using Matrix = double[128][32];  // [k][place]

template <int kBits, class Decode>
void unpack(const Wave& w, const Operand& o, const Shape& shape, bool is_a, Matrix to,
            Decode decode) {
  const int groups = 64 / shape.size, held = shape.depth / groups;
  const int run = mistake == kWholeRuns ? held : std::min(held, 128 / kBits);
  for (int e = 0; e < held; ++e) {
    const u32* words = w.v[o.index + e * kBits / 32];
    const int within = (e ^ (is_a && mistake == kOrderInA && run > 1)) % run;
    for (int group = 0; group < groups; ++group) {
      double* row = to[(e / run * groups + group) * run + within];
      for (int place = 0; place < shape.size; ++place) {
        row[place] = decode(words[group * shape.size + place] >> e * kBits % 32);
      }
    }
  }
}

// Source 0 is A and source 1 is B.
void read_source(const Wave& w, const Instruction& i, int n, const Shape& shape, Type type,
                 Matrix to) {
  const Operand& o = i.operand[1 + n];
  if (o.kind != Operand::kVector || o.count * 32 * 64 != shape.size * shape.depth * bits_of(type)) {
    fail("unknown kind of matrix operand", i);
  }
  const Narrow& narrow = type == kFp8 ? fp8() : type == kBf8 ? bf8() : fp4();
  const auto look_up = [&](u32 x) { return narrow.value(x); };
  switch (type) {
    case kFp4:
      unpack<4>(w, o, shape, n == 0, to, look_up);
      break;
    case kFp16:
      unpack<16>(w, o, shape, n == 0, to, [](u16 x) { return _cvtsh_ss(x); });
      break;
    case kBf16:
      unpack<16>(w, o, shape, n == 0, to, [](u32 x) { return as_float(x << 16); });
      break;
    case kFp32:
      unpack<32>(w, o, shape, n == 0, to, as_float);
      break;
    default:
      unpack<8>(w, o, shape, n == 0, to, look_up);
  }
  if (i.operands < 6) return;
  const Operand& scales = i.operand[4 + n];
  const int low = i.op_sel >> n & 1, high = i.op_sel_hi >> n & 1;
  const int byte = mistake == kScaleByte ? 2 * low + high : 2 * high + low;
  FOR_LANES {
    const u32 word = scales.kind == Operand::kVector ? w.v[scales.index][l] : read32(w, scales);
    const double scale = power_of_two(word >> 8 * byte);
    for (int k = 0; k < 32; ++k) to[l / shape.size * 32 + k][l % shape.size] *= scale;
  }
}

template <int kSize>
void multiply(Wave& w, const Instruction& i) {
  if (~w.exec()) fail("unknown meaning with inactive lanes", i);
  const Shape& shape = shapes[i.variant];
  alignas(32) static Matrix a, b;
  read_source(w, i, 0, shape, shape.a == kChosen ? Type(i.cbsz) : shape.a, a);
  read_source(w, i, 1, shape, shape.b == kChosen ? Type(i.blgp) : shape.b, b);
  const auto& [rows, columns] = mistake == kTransposed ? std::tie(b, a) : std::tie(a, b);

  constexpr int kGroups = 64 / kSize, kRegisters = kSize / kGroups;
  const Operand& c = i.operand[3];
  u32 d[kRegisters][64];  // D may overlap C.
  for (int r = 0; r < kRegisters; ++r) {
    for (int group = 0; group < kGroups; ++group) {
      const int row =
          mistake == kRowOrder ? r * kGroups + group : (r / 4 * kGroups + group) * 4 + r % 4;
      __m256d sums[kSize / 4] = {};
      for (int k = 0; k < shape.depth; ++k) {
        const __m256d x = _mm256_set1_pd(rows[k][row]);
        for (int n = 0; n < kSize / 4; ++n) {
          sums[n] = _mm256_fmadd_pd(x, _mm256_load_pd(&columns[k][4 * n]), sums[n]);
        }
      }
      for (int n = 0, l = group * kSize; n < kSize; ++n, ++l) {
        const u32 addend = c.kind == Operand::kVector ? w.v[c.index + r][l] : read32(w, c);
        d[r][l] = as_bits(sums[n / 4][n % 4] + as_float(addend));
      }
    }
  }
  memcpy(w.v[i.operand[0].index], d, sizeof d);
}

// `cycles` is that of the 16x16 form. The 32x32 form has half the depth and takes twice as long.
void define(const std::string& front, int depth, const std::string& back, Type a, Type b,
            int cycles, int accepts = 0) {
  for (const int size : {16, 32}) {
    const Shape& shape = shapes.emplace_back(size, depth * 16 / size, a, b);
    const std::string side = std::to_string(size) + "x";
    Opcode& opcode = opcodes[front + side + side + std::to_string(shape.depth) + "_" + back];
    opcode = {size == 16 ? multiply<16> : multiply<32>, Unit::kMatrix, accepts};
    opcode.variant = shapes.size() - 1;
    opcode.matrix_cycles = cycles * size / 16;
    opcode.excludes_overlap = a == kFp32;
  }
}

}  // namespace

void define_matrix_opcodes() {
  const std::string mfma = "v_mfma_f32_";
  define(mfma, 4, "f32", kFp32, kFp32, 32);
  for (const int depth : {16, 32}) {
    define(mfma, depth, "f16", kFp16, kFp16, 16);
    define(mfma, depth, "bf16", kBf16, kBf16, 16);
  }
  define(mfma, 32, "fp8_fp8", kFp8, kFp8, 16);
  define(mfma, 32, "fp8_bf8", kFp8, kBf8, 16);
  define(mfma, 32, "bf8_fp8", kBf8, kFp8, 16);
  define(mfma, 32, "bf8_bf8", kBf8, kBf8, 16);
  // The decoder halves their cycles if both sources are fp4.
  define(mfma, 128, "f8f6f4", kChosen, kChosen, 32, kTypeModifiers);
  define("v_mfma_scale_f32_", 128, "f8f6f4", kChosen, kChosen, 32,
         kTypeModifiers | kSelectModifiers);
}
