// A refusal says that a call is not supported and that nothing has been written, so that a server
// may make the same call to its own kernel. Any other exception is a failure.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace dsa {

// torch's stable ABI gives Python every exception as a plain RuntimeError. Python knows a refusal
// by finding its message here.
inline thread_local std::string last_refusal;

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  ((message << "dsa_kernels: ") << ... << parts);
  throw std::runtime_error(last_refusal = message.str());
}

}  // namespace dsa
