// Reports the faults that kernels note (platform/faults.h).
//
// The CPU's kernels write to a note of the calling thread's. All GPUs share one in mapped host
// memory, which the next op finds with a plain load. Its address never changes, so a graph can
// hold it.
#pragma once

#include <string>

#include "platform/faults.h"

namespace dsa::ops {

// What DSA_KERNELS_CHECK chooses. Python has the same numbers.
enum class FaultMode { kCount, kRaise, kWait };

// Gets each fault that is counted: its op and argument, and its message.
using FaultCounter = void (*)(const char* site, const char* message);

FaultMode fault_mode();
void set_fault_mode(FaultMode mode, FaultCounter counter);

// The index in ops/schemas.def of the op that this thread is running.
inline thread_local uint32_t running_op;

// torch's stable ABI gives Python every exception as a plain RuntimeError. Python knows a fault by
// finding its message here.
inline thread_local std::string last_fault;

FaultSink cpu_fault_sink();
FaultSink gpu_fault_sink(int device);  // It must be current, and may be capturing.
uint64_t used_gpus();                  // A bit for each that was given a sink.
bool has_gpu_fault();

// Each throws or counts the fault in its note, if there is one, and clears the note.
void report_cpu_fault();
void report_gpu_fault(bool is_of_this_call);

}  // namespace dsa::ops
