// Floats of 8 and 4 bits. gfx942 reads fp8 and bf8 as the "fnuz" kinds, and gfx950 as the OCP ones.
#pragma once

#include "interpreter.h"

class Narrow {
 public:
  enum Specials {
    kFnuz,      // The code of -0 is the one NaN.
    kTopIsNan,  // So is the largest code of each sign.
    kIeee,      // The largest exponent holds infinities and NaNs.
    kAllFinite,
  };

  Narrow(int exponent_bits, int fraction_bits, int bias, Specials specials)
      : sign_(1 << (exponent_bits + fraction_bits)), specials_(specials) {
    const u32 one = 1 << fraction_bits;
    largest_ = sign_ - 1 - (specials == kTopIsNan ? 1 : specials == kIeee ? one : 0);
    for (u32 code = 0; code < sign_; ++code) {
      const int exponent = code / one;
      sizes_[code] = std::ldexp(float(code % one + (exponent ? one : 0)),
                                std::max(exponent, 1) - bias - fraction_bits);
      const bool is_infinite = specials == kIeee && code == largest_ + 1;
      values_[code] = code <= largest_ ? sizes_[code] : is_infinite ? INFINITY : NAN;
      values_[sign_ + code] = -values_[code];
    }
    sizes_[largest_ + 1] = 2 * sizes_[largest_] - sizes_[largest_ - 1];
    if (specials == kFnuz) values_[sign_] = NAN;
  }

  float value(u32 code) const { return values_[code & (2 * sign_ - 1)]; }

  // To nearest even. A finite value that is too large saturates only in the mode that says so.
  u32 code(double x) const {
    const u32 sign = std::signbit(x) ? sign_ : 0;
    if (x != x) return specials_ == kFnuz ? sign_ : sign | (sign_ - 1);
    u32 code = std::lower_bound(sizes_, sizes_ + largest_ + 1, fabs(x)) - sizes_;
    if (code > 0) {
      const double middle = (double(sizes_[code - 1]) + sizes_[code]) / 2;
      code -= fabs(x) < middle || (fabs(x) == middle && code % 2);
    }
    if (code > largest_ && overflow_saturates && std::isfinite(x)) code = largest_;
    if (specials_ == kFnuz && (code == 0 || code > largest_)) return code ? sign_ : 0;
    return sign | code;
  }

 private:
  u32 sign_, largest_;
  Specials specials_;
  float sizes_[129], values_[256];
};

inline const Narrow& fp8() {
  static const Narrow kKinds[] = {{4, 3, 8, Narrow::kFnuz}, {4, 3, 7, Narrow::kTopIsNan}};
  return kKinds[launch->is_gfx950 != (mistake == kOtherFp8)];
}
inline const Narrow& bf8() {
  static const Narrow kKinds[] = {{5, 2, 16, Narrow::kFnuz}, {5, 2, 15, Narrow::kIeee}};
  return kKinds[launch->is_gfx950 != (mistake == kOtherFp8)];
}
inline const Narrow& fp4() {
  static const Narrow kKind = {2, 1, 1, Narrow::kAllFinite};
  return kKind;
}

// A scale of 8 exponent bits and nothing else.
inline double power_of_two(u32 code) {
  return (code &= 255) == 255 ? NAN : std::bit_cast<double>(u64(code + 1023 - 127) << 52);
}
