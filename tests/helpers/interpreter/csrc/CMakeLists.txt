# Built by ../native.py.
cmake_minimum_required(VERSION 3.24)
project(interpreter CXX)
set(CMAKE_CXX_STANDARD 20)

file(GLOB opcodes CONFIGURE_DEPENDS opcodes/*.cc)
add_library(interpreter SHARED decode.cc launch.cc ${opcodes})
target_include_directories(interpreter PRIVATE .)
# A handler's loop over its 64 lanes must become vector code, and round as it is written.
target_compile_options(
  interpreter PRIVATE -O3 -march=x86-64-v3 -ffp-contract=off -fno-math-errno -fno-trapping-math
                      -fno-strict-aliasing -fno-semantic-interposition)

add_library(torch_hip SHARED stand_in/hip.cc stand_in/torch.cc)
target_include_directories(torch_hip SYSTEM PRIVATE "${HIP_HEADERS}")
target_compile_definitions(torch_hip PRIVATE __HIP_PLATFORM_AMD__)
target_compile_options(torch_hip PRIVATE -O2)
