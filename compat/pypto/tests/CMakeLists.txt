find_package(GTest REQUIRED)
include(GoogleTest)
file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(kernwright_pypto_tests support.cpp ${test_sources})
compile_in_batches(kernwright_pypto_tests)
target_link_libraries(kernwright_pypto_tests PRIVATE kernwright_pypto_examples GTest::gmock GTest::gtest_main)
target_compile_options(kernwright_pypto_tests PRIVATE -O0)  # GoogleTest's macros are slow to optimise
gtest_discover_tests(kernwright_pypto_tests TEST_PREFIX PyPTO. NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60)

# The first example of the migration page is a whole program.
set(guide ${PROJECT_SOURCE_DIR}/docs/pypto.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${guide})
file(READ ${guide} guide_text)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${guide_text}")
file(CONFIGURE OUTPUT guide_example.cpp CONTENT "${CMAKE_MATCH_1}")
add_executable(kernwright_pypto_guide_example ${CMAKE_CURRENT_BINARY_DIR}/guide_example.cpp)
target_link_libraries(kernwright_pypto_guide_example PRIVATE kernwright::pypto)
add_test(NAME PyPTO.Guide COMMAND kernwright_pypto_guide_example)
set_tests_properties(PyPTO.Guide PROPERTIES ENVIRONMENT KERNWRIGHT_FIT=Ascend910B1
  PASS_REGULAR_EXPRESSION "Sub: UB [0-9]+ of 196352 bytes: fits.*necessary, not sufficient.*-2 -1 0 -50 -40 0")

file(CONFIGURE OUTPUT outside.cpp CONTENT
  "#include \"tilefwk/tilefwk.h\"\nusing namespace npu::tile_fwk;\nTensor f(const Tensor& x) { return Atan2(x, x); }\n")
add_test(NAME PyPTO.AnUnknownOperationFailsByName COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only
  -I${PROJECT_SOURCE_DIR}/include -I${CMAKE_CURRENT_SOURCE_DIR}/../include outside.cpp)
set_tests_properties(PyPTO.AnUnknownOperationFailsByName PROPERTIES PASS_REGULAR_EXPRESSION "outside.cpp:3:[^\n]*error[^\n]*Atan2")
