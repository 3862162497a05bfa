// Top-k on the CPU: shares the rows, or slices of a few long ones, among torch's threads.
#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "kernels/topk/cpu/selection.h"
#include "kernels/topk/faults.h"

namespace dsa::topk {
namespace {

using cpu::Selection;

// A slice has a fixed cost of about 20,000 scores, and waking a thread costs more.
constexpr int32_t kShortestSlice = 1 << 17;
// Threads claim at least this many scores and outputs at once.
constexpr int32_t kSmallestClaim = 1 << 14;
static_assert(kShortestSlice >= kMaxK, "each slice gives k winners");
static_assert(kSmallestClaim >= 1);

// `winners` is null for a row of at most k, where every position wins. The copies let the compiler
// keep the fields in registers while it stores.
template <class Score>
void write_row(const Params params, const Row row, const int32_t* winners) {
  if (row.may_have_fault) note_faults(params, row, 0, 1);
  const int count = min(row.length, params.k);
  uint32_t largest_page = 0;
  for (int column = 0; column < count; ++column) {
    const int32_t position =
        winners ? row.with_forced_tail(params, column, winners[column]) : column;
    const uint32_t page = row.page_of(params, position);
    row.write(params, column, position, row.map(params, position, page));
    largest_page = max(largest_page, page);
  }
  if (largest_page > last_page(params)) note_wrong_page(params, row, largest_page);
  for (int column = count; column < params.k; ++column) row.write(params, column, -1, -1);
  for (int column = 0; params.out_values && column < params.k; ++column) {
    row.write_value<Score>(params, column,
                           column >= count ? -1
                           : winners       ? winners[column]
                                           : column);
  }
  if (params.sort_by_value) {
    auto* out = reinterpret_cast<uint32_t*>(params.out.row(row.index));
    std::sort(out, out + count);
  }
}

template <class Score>
void select(Selection<Score>& selection, const Score* scores, int32_t begin, int32_t end) {
  run_vectorised([&]<Isa>()
                     __attribute__((always_inline)) { selection.select(scores, begin, end); });
}

// Calls task(selection, i) for each i below `count`. Lengths vary, so threads claim work as they
// go instead of taking equal shares.
template <class Score, class Task>
void for_each(const CpuContext& cpu, int k, int32_t count, int32_t claim, const Task& task) {
  std::atomic<int32_t> next = 0;
  cpu.parallel_for(min(cpu.threads(), ceil_div(count, claim)), 1, [&](int64_t, int64_t) {
    const auto selection = std::make_unique<Selection<Score>>(k);
    for (int32_t first; (first = next.fetch_add(claim)) < count;) {
      for (int32_t i = first; i < min(first + claim, count); ++i) task(*selection, i);
    }
  });
}

template <class Score>
void select_row(const Params& params, const Row& row, Selection<Score>& selection) {
  if (row.length <= params.k) return write_row<Score>(params, row, nullptr);
  select(selection, row.scores<Score>(params), 0, row.length);
  write_row<Score>(params, row, selection.winners());
}

// With more threads than rows: a row's winners are the best of its slices' winners.
template <class Score>
void select_by_slices(const Params& params, const CpuContext& cpu, int most_slices) {
  const int k = params.k;
  const auto slices_of = [&](const Row& row) {
    return std::clamp(row.length / kShortestSlice, 1, most_slices);
  };
  std::vector<Row> rows;
  for (int32_t index = 0; index < params.rows; ++index) rows.emplace_back(params, index);
  std::vector<int32_t> slice_winners(rows.size() * most_slices * k);
  for_each<Score>(cpu, k, params.rows * most_slices, 1, [&](auto& selection, int32_t task) {
    const Row& row = rows[task / most_slices];
    const int slices = slices_of(row), slice = task % most_slices;
    if (slice >= slices) return;
    if (slices == 1) return select_row(params, row, selection);
    const auto edge = [&](int64_t at) { return static_cast<int32_t>(row.length * at / slices); };
    select(selection, row.scores<Score>(params), edge(slice), edge(slice + 1));
    std::copy_n(selection.winners(), k, &slice_winners[task * k]);
  });
  for_each<Score>(cpu, k, params.rows, 1, [&](auto& selection, int32_t index) {
    const Row& row = rows[index];
    if (slices_of(row) == 1) return;
    const int32_t* lists = &slice_winners[index * most_slices * k];
    run_vectorised([&]<Isa>() __attribute__((always_inline)) {
      selection.merge(row.scores<Score>(params), lists, slices_of(row));
    });
    write_row<Score>(params, row, selection.winners());
  });
}

}  // namespace

void run_cpu(const Params& params, const CpuContext& cpu) {
  visit_float_type(params.score_type, [&]<class Score>(Score) {
    const int most_slices = min(cpu.threads() / params.rows, params.width / kShortestSlice);
    if (most_slices > 1) return select_by_slices<Score>(params, cpu, most_slices);
    const int32_t claim = ceil_div(kSmallestClaim, params.width + params.k);
    for_each<Score>(cpu, params.k, params.rows, claim, [&](auto& selection, int32_t index) {
      select_row(params, Row(params, index), selection);
    });
  });
}

}  // namespace dsa::topk
