// The tensor cores: a warpgroup multiplies 64 rows by some columns. Each of either is 128 e4m3
// elements in shared memory.
#pragma once

#include "platform/device.cuh"

namespace dsa {

// A matrix whose rows are 128 bytes long, swizzled as the copy engine leaves them.
DSA_DEVICE uint64_t matrix_descriptor(uint32_t address) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kEightRowsApart = uint64_t{8 * 128 / 16} << 32;
  return kSwizzle128 | kEightRowsApart | address / 16;
}

// Starts `dots = left x right`, as one group. An instruction covers 32 of the 128 bytes, which
// moves a descriptor by 2. There is an overload for each number of columns: twice that of `dots`.
#define DSA_SUMS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define DSA_SUMS_32 \
  DSA_SUMS_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define DSA_SUMS_48 \
  DSA_SUMS_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define DSA_SUMS_64 \
  DSA_SUMS_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define DSA_SUMS_80 \
  DSA_SUMS_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define DSA_SUMS_96 \
  DSA_SUMS_80 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define DSA_OUT_4(i) "=f"(dots[i]), "=f"(dots[i + 1]), "=f"(dots[i + 2]), "=f"(dots[i + 3])
#define DSA_OUT_16(i) DSA_OUT_4(i), DSA_OUT_4(i + 4), DSA_OUT_4(i + 8), DSA_OUT_4(i + 12)
#define DSA_OUT_32(i) DSA_OUT_16(i), DSA_OUT_16(i + 16)
#define DSA_OUT_64(i) DSA_OUT_32(i), DSA_OUT_32(i + 32)
#define DSA_QUARTER(columns, count, next, step, adds)                                 \
  "add.u64 a, %" #count ", " #step "; add.u64 b, %" #next ", " #step                  \
  ";\n"                                                                               \
  "wgmma.mma_async.sync.aligned.m64n" #columns "k32.f32.e4m3.e4m3 {" DSA_SUMS_##count \
      "}, a, b, " #adds ", 1, 1;\n"
#define DSA_START_PRODUCT(columns, count, next, ...)                                            \
  DSA_DEVICE void start_product(float (&dots)[count], uint64_t left, uint64_t right) {          \
    asm volatile(                                                                               \
        "{ .reg .u64 a, b; wgmma.fence.sync.aligned;\n" DSA_QUARTER(columns, count, next, 0, 0) \
            DSA_QUARTER(columns, count, next, 2, 1) DSA_QUARTER(columns, count, next, 4, 1)     \
                DSA_QUARTER(columns, count, next, 6, 1) "wgmma.commit_group.sync.aligned; }"    \
        : __VA_ARGS__                                                                           \
        : "l"(left), "l"(right)                                                                 \
        : "memory");                                                                            \
  }
DSA_START_PRODUCT(32, 16, 17, DSA_OUT_16(0))
DSA_START_PRODUCT(64, 32, 33, DSA_OUT_32(0))
DSA_START_PRODUCT(96, 48, 49, DSA_OUT_32(0), DSA_OUT_16(32))
DSA_START_PRODUCT(128, 64, 65, DSA_OUT_64(0))
DSA_START_PRODUCT(192, 96, 97, DSA_OUT_64(0), DSA_OUT_32(64))

// Waits until at most `kLater` products, started after that of `dots`, are unfinished.
template <int kLater, int kCount>
DSA_DEVICE void finish_product(float (&dots)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLater) : "memory");
  // Keeps the compiler from reading a result ahead of the wait.
#pragma unroll
  for (float& dot : dots) asm volatile("" : "+f"(dot));
}

}  // namespace dsa
