// Runs one CPU kernel without torch, so that an emulator can run it for another processor.
//
//   topk TYPE K SCORES             one row; writes int32 positions
//   rotary TYPE IS_NEOX HEADS CACHE WIDTH   one head a token, and a row of an fp32 cache for each
//   indexer Q WEIGHTS CACHE        one query, and the pages in order; writes its scores
//   copy COLUMNS SOURCE            every other int32 column; writes those
//
// TYPE is a FloatType's number. Tensors are files of bytes, and the result goes to standard output.
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <numeric>
#include <string_view>
#include <vector>

#include "kernels/indexer/indexer.h"
#include "kernels/metadata_copy/metadata_copy.h"
#include "kernels/rotary/rotary.h"
#include "kernels/topk/topk.h"

namespace {

using namespace dsa;

// It claims several threads, so that top-k cuts a long row into slices.
struct SerialCpu final : CpuContext {
  int threads() const override { return 4; }
  void parallel_for(int64_t count, int64_t, const RangeTask& task) const override {
    task(0, count);
  }
};

std::vector<char> read(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

template <class T>
void write(const std::vector<T>& values) {
  std::fwrite(values.data(), sizeof(T), values.size(), stdout);
}

void run_topk(char** arguments) {
  const std::vector<char> scores = read(arguments[2]);
  std::vector<int32_t> out(std::atoi(arguments[1]));
  topk::Params params;
  params.scores = scores.data();
  params.score_type = static_cast<FloatType>(std::atoi(arguments[0]));
  params.rows = 1;
  params.width = scores.size() / size_of(params.score_type);
  params.k = out.size();
  params.out = {out.data(), params.k};
  run_cpu(params, SerialCpu());
  write(out);
}

void run_rotary(char** arguments) {
  std::vector<char> heads = read(arguments[2]);
  const std::vector<char> cache = read(arguments[3]);
  rotary::Params params;
  params.is_neox = std::atoi(arguments[1]);
  params.head_size = params.width = std::atoi(arguments[4]);
  params.cache = cache.data();
  params.cache_row_bytes = params.width * sizeof(float);
  params.tokens = params.cache_rows = cache.size() / params.cache_row_bytes;
  std::vector<int32_t> positions(params.tokens);
  std::iota(positions.begin(), positions.end(), 0);
  params.positions = {reinterpret_cast<const char*>(positions.data()), sizeof(int32_t)};
  rotary::Operand& query = params.operands[rotary::kQuery];
  query.type = static_cast<FloatType>(std::atoi(arguments[0]));
  query.heads = 1;
  query.in = query.out = {heads.data(), params.width * size_of(query.type)};
  run_cpu(params, SerialCpu());
  write(heads);
}

void run_indexer(char** arguments) {
  const std::vector<char> q = read(arguments[0]), weights = read(arguments[1]);
  const std::vector<char> cache = read(arguments[2]);
  std::vector<int32_t> table(cache.size() / indexer::kPageBytes);
  std::iota(table.begin(), table.end(), 0);
  indexer::Params params;
  indexer::Inputs& inputs = params.inputs;
  inputs.q = reinterpret_cast<const uint8_t*>(q.data());
  inputs.weights = reinterpret_cast<const float*>(weights.data());
  inputs.rows = inputs.requests = 1;
  inputs.heads = weights.size() / sizeof(float);
  inputs.cache.first = reinterpret_cast<const indexer::Page*>(cache.data());
  inputs.cache.stride = indexer::kPageBytes;
  inputs.table = table.data();
  inputs.cache.count = inputs.table_pages = table.size();
  const int32_t length = inputs.width();
  inputs.lengths = &length;
  std::vector<float> scores(length);
  params.scores = {scores.data(), length};
  run_cpu(params, SerialCpu());
  write(scores);
}

void run_copy(char** arguments) {
  const int32_t columns = std::atoi(arguments[0]);
  std::vector<char> source = read(arguments[1]);
  std::vector<int32_t> out(source.size() / sizeof(int32_t) / 2);
  metadata_copy::Params params{};
  params.region_count = params.destination_count = 1;
  auto& region = params.regions[0];
  region.rows = out.size() / columns;
  region.columns = columns;
  region.source = {reinterpret_cast<int32_t*>(source.data()), 2 * columns, 2};
  region.destinations[0] = {out.data(), columns, 1};
  run_cpu(params, SerialCpu());
  write(out);
}

}  // namespace

int main(int, char** arguments) {
  const std::string_view kernel = arguments[1];
  if (kernel == "topk") run_topk(arguments + 2);
  if (kernel == "rotary") run_rotary(arguments + 2);
  if (kernel == "indexer") run_indexer(arguments + 2);
  if (kernel == "copy") run_copy(arguments + 2);
}
