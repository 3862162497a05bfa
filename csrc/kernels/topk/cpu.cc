#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/topk/row.h"

namespace dsa::topk {
namespace {

template <class Score>
void select_row(const Params& params, const Row& row) {
  std::vector<int32_t> positions(row.length);
  std::iota(positions.begin(), positions.end(), 0);
  if (row.length > params.k) {
    const Score* scores = row.scores<Score>(params);
    const auto outranks = [&](int32_t a, int32_t b) {
      return std::pair(order_key(to_float(scores[a])), b) >
             std::pair(order_key(to_float(scores[b])), a);
    };
    std::nth_element(positions.begin(), positions.begin() + params.k, positions.end(), outranks);
    positions.resize(params.k);
    std::sort(positions.begin(), positions.end());
  }
  int slot = 0;
  for (const int32_t position : positions) {
    row.write(params, slot++, position, row.map(params, position));
  }
  for (; slot < params.k; ++slot) row.write(params, slot, -1, -1);
  if (params.sort_by_value) {
    auto* out = reinterpret_cast<uint32_t*>(params.out) + int64_t{row.index} * params.k;
    std::sort(out, out + params.k);
  }
}

}  // namespace

void run_cpu(const Params& params, const CpuContext& cpu) {
  visit_float_type(params.score_type, [&]<class Score>(Score) {
    cpu.parallel_for(params.rows, 1, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        select_row<Score>(params, Row(params, static_cast<int32_t>(row)));
      }
    });
  });
}

}  // namespace dsa::topk
