#include "ops/faults.h"

#include <pthread.h>

#include <atomic>
#include <new>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "platform/context.h"

namespace dsa::ops {
namespace {

struct Schema {
  std::string_view op;
  std::string_view arguments;

  bool has(const std::string& argument) const {
    const std::string text = std::string(arguments) + ",";
    return text.find(" " + argument + ",") != text.npos ||
           text.find(" " + argument + "=") != text.npos;
  }
};

constexpr Schema kSchemas[] = {
#define DSA_OP(name, arguments) {#name, arguments},
#include "ops/schemas.def"
#undef DSA_OP
};
static_assert(std::size(kSchemas) <= 1 << FaultNote::kFieldBits);

struct Wording {
  const char* arguments[3];  // The names that ops have for it.
  const char* rule;          // `%` stands for the note's limit.
  const char* unit = "row";
};

Wording wording_of(Fault fault) {
  switch (fault) {
    case Fault::kLengthPastScores:
      return {{"lengths", "seq_lens"},
              "be at most what the % columns of the scores hold from the row's start"};
    case Fault::kLengthPastTable:
      return {{"lengths", "seq_lens"},
              "be at most the page table's % slots (its columns times the page size)"};
    case Fault::kStart:
      return {{"starts", "row_starts"}, "be within the % columns of the scores"};
    case Fault::kTableRow:
      return {{"table_rows"}, "be -1 or one of the page table's % rows"};
    case Fault::kOffset:
      return {{"offsets", "topk_indices_offset"},
              "be such that none of % positions plus it is -1 or passes int32"};
    case Fault::kPosition:
      return {{"positions", "pos_ids"}, "be one of the % rows of cos_sin_cache", "token"};
    case Fault::kSlot:
      return {{"cache_loc", "kv_cache_loc", "slots"}, "be -1 or one of the cache's % slots"};
    case Fault::kLiveLength:
      return {{"live_lengths"}, "be at most the % tokens that the source's tables cover"};
    case Fault::kDescendingBound:
      return {{"cu_seqlens_q"}, "be in ascending order", "entry"};
    case Fault::kPagePastInt32:
      return {{"page_table", "src_page_table"},
              "be at least 0 and below % inside a row's length, so that slots fit int32"};
    case Fault::kPageOutsideCache:
      return {{"page_table"}, "be one of the cache's % pages inside a row's length"};
    case Fault::kNegativeScale:
      return {{"cache"},
              "have no negative scale (a page holds all its keys, and only then their scales)",
              "page"};
    case Fault::kLengthPastSlots:
      return {{"lengths"}, "be at most the % columns of slots"};
    case Fault::kNegativeKeyScale:
      return {{"cache"},
              "have no negative scale (a slot holds 512 elements, and only then their 4 scales)",
              "a key of row"};
    case Fault::kNone:
      break;
  }
  throw std::logic_error("dsa_kernels: a note names no fault");
}

std::string argument_of(const FaultNote& note) {
  const Wording wording = wording_of(note.fault());
  for (const char* name : wording.arguments) {
    if (name && kSchemas[note.op()].has(name)) return name;
  }
  return wording.arguments[0];
}

std::string message_of(const FaultNote& note, bool is_of_this_call) {
  const Wording wording = wording_of(note.fault());
  std::ostringstream text;
  text << "dsa_kernels: " << argument_of(note) << " must ";
  for (const char letter : std::string_view(wording.rule)) {
    letter == '%' ? text << note.limit() : text << letter;
  }
  if (note.fault() == Fault::kNegativeScale || note.fault() == Fault::kNegativeKeyScale) {
    text << ", but has " << bit_cast<float>(static_cast<uint32_t>(note.value));
  } else {
    text << ", but is " << note.value;
  }
  text << " in " << wording.unit << " " << note.row()
       << (note.row() == FaultNote::kLastRow ? " or later" : "") << ", in "
       << (is_of_this_call ? "this" : "an earlier") << " call of " << kSchemas[note.op()].op;
  if (!is_of_this_call) {
    if (note.value == INT32_MAX || note.value == INT32_MIN) {
      text << ". The value may stand for an int64 that does not fit int32";
    }
    text << ". DSA_KERNELS_CHECK=1 makes that call raise";
  }
  return text.str();
}

std::atomic<FaultMode> mode = FaultMode::kRaise;
std::atomic<FaultCounter> counter;
thread_local FaultNote cpu_note;
std::atomic<FaultNote*> gpu_note;  // Null until a GPU has been used.
std::atomic<uint64_t> gpus;

void report(const FaultNote& note, bool is_of_this_call) {
  if (!note) return;
  const std::string message = message_of(note, is_of_this_call);
  if (mode != FaultMode::kCount) throw std::runtime_error(last_fault = message);
  const std::string site = std::string(kSchemas[note.op()].op) + ": " + argument_of(note);
  counter.load()(site.c_str(), message.c_str());
}

}  // namespace

FaultMode fault_mode() { return mode; }

void set_fault_mode(FaultMode new_mode, FaultCounter new_counter) {
  counter = new_counter;
  mode = new_mode;
}

FaultSink cpu_fault_sink() { return {&cpu_note, running_op}; }

#if !defined(DSA_PLATFORM_CPU)
FaultSink gpu_fault_sink(int device) {
  static FaultNote* const note = [] {
    // The child of a fork may still call the CPU's ops, but does not inherit pinned memory.
    pthread_atfork(nullptr, nullptr, [] { gpu_note = nullptr, gpus = 0; });
    return gpu_note = new (allocate_mapped_host_memory(sizeof(FaultNote))) FaultNote;
  }();
  if (kPlatform != Platform::kEmulator) gpus |= uint64_t{1} << device;
  return {note, running_op};
}
#endif

uint64_t used_gpus() { return gpus; }

bool has_gpu_fault() {
  FaultNote* note = gpu_note;
  return note && __atomic_load_n(&note->what, __ATOMIC_RELAXED) != 0;
}

void report_cpu_fault() { report(std::exchange(cpu_note, {}), /*is_of_this_call=*/true); }

void report_gpu_fault(bool is_of_this_call) {
  FaultNote* note = gpu_note;
  if (!note) return;
  const uint64_t what = __atomic_exchange_n(&note->what, 0, __ATOMIC_ACQUIRE);
  report({what, __atomic_load_n(&note->value, __ATOMIC_RELAXED)}, is_of_this_call);
}

}  // namespace dsa::ops
