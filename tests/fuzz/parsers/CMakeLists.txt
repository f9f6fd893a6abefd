# A project of its own, for scripts/fuzz-parsers: it needs Clang, and builds the libraries with its instruments.
cmake_minimum_required(VERSION 3.22)
project(kernwright_parsers LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 20)

add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined
  -fno-sanitize-recover=all)
add_link_options(-fsanitize=address,undefined)
add_subdirectory(../../.. kernwright EXCLUDE_FROM_ALL)

add_executable(parsers parsers.cpp)
target_link_options(parsers PRIVATE -fsanitize=fuzzer)
target_link_libraries(parsers PRIVATE kernwright_internals)
