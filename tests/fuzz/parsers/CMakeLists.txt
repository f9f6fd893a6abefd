# A project of its own, for scripts/fuzz-parsers: it needs Clang, and only half of the sources.
cmake_minimum_required(VERSION 3.22)
project(kernwright_parsers LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 20)
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_package(fmt REQUIRED)

set(root ${PROJECT_SOURCE_DIR}/../../..)
set(patterns numeric/* target/* ir/* passes/* backend/cpu/* backend/cuda/* io/* runtime/binding runtime/files
  runtime/tensor runtime/cuda/driver runtime/cuda/memory runtime/cuda/nvrtc
  backend/driver ops/framework/settings perfdb/grid/expression perfdb/rows/row perfdb/rows/slots)
list(TRANSFORM patterns REPLACE ".+" "${root}/src/\\0.cpp")
file(GLOB sources CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "/absent[.]cpp$")
include(${root}/cmake/embed.cmake)
embed_cuda_prelude()

set(instruments -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_executable(parsers parsers.cpp ${sources})
include(${root}/cmake/libraries.cmake)
compile_in_batches(parsers)
target_include_directories(parsers PRIVATE ${root}/include ${root}/src ${PROJECT_BINARY_DIR}/generated ${LLVM_INCLUDE_DIRS})
target_compile_options(parsers PRIVATE -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${instruments})
target_link_options(parsers PRIVATE ${instruments})
target_link_libraries(parsers PRIVATE LLVM fmt::fmt)
