add_library(kernwright_random_kernels STATIC fuzz/random_kernel.cpp fuzz/random_tiles.cpp fuzz/differential.cpp)
target_include_directories(kernwright_random_kernels PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kernwright_random_kernels PUBLIC kernwright_internals)

add_executable(kernwright_fuzz fuzz/main.cpp)
target_link_libraries(kernwright_fuzz PRIVATE kernwright_random_kernels)
foreach(first 0 100 200 300)
  add_test(NAME RandomKernels.From${first} COMMAND kernwright_fuzz ${first} 100)
endforeach()

find_package(GTest REQUIRED)
include(GoogleTest)
file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(kernwright_tests ${test_sources})
target_include_directories(kernwright_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(kernwright_tests PRIVATE kernwright_random_kernels GTest::gmock GTest::gtest_main)
target_compile_options(kernwright_tests PRIVATE -O1)  # GoogleTest's macros are slow to optimise
gtest_discover_tests(kernwright_tests NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60)

add_test(NAME Examples.Program COMMAND kernwright_examples)
set_tests_properties(Examples.Program PROPERTIES PASS_REGULAR_EXPRESSION "matmul: 14 32 32 77")
