add_subdirectory(fuzz)
foreach(first 0 100 200 300)
  add_test(NAME RandomKernels.From${first} COMMAND kernwright_fuzz ${first} 100)
endforeach()

add_subdirectory(runtime/cuda_stand_in cuda)
set(on_stand_in LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/cuda KERNWRIGHT_BACKEND=cuda)
foreach(first 0 40)
  add_test(NAME RandomKernels.OnGpuFrom${first} COMMAND kernwright_fuzz ${first} 40)
  set_tests_properties(RandomKernels.OnGpuFrom${first} PROPERTIES ENVIRONMENT "${on_stand_in}")
endforeach()

# These belong to other builds. They are compiled here too, so that they keep up with the code around them.
add_library(kernwright_from_other_builds OBJECT fuzz/parsers/parsers.cpp ../src/backend/cpu/absent.cpp)
target_link_libraries(kernwright_from_other_builds PRIVATE kernwright_internals)

find_package(GTest REQUIRED)
include(GoogleTest)
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(kernwright_tests ${test_sources})
compile_in_batches(kernwright_tests)
target_include_directories(kernwright_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_compile_definitions(kernwright_tests PRIVATE KERNWRIGHT_STAND_IN="${CMAKE_CURRENT_BINARY_DIR}/cuda")
target_link_libraries(kernwright_tests PRIVATE kernwright_random_kernels GTest::gmock GTest::gtest_main)
target_compile_options(kernwright_tests PRIVATE $<$<CONFIG:Release>:-O1>)  # GoogleTest's macros are slow to optimise

find_program(ARM_COMPILER aarch64-linux-gnu-g++)
find_program(QEMU qemu-aarch64)
if(ARM_COMPILER AND QEMU)
  set(arm_driver ${CMAKE_CURRENT_BINARY_DIR}/arm_driver.o)
  add_custom_command(OUTPUT ${arm_driver}
    COMMAND ${ARM_COMPILER} -std=c++20 -O1 -I${PROJECT_SOURCE_DIR}/src -c ${CMAKE_CURRENT_SOURCE_DIR}/backend/cpu/arm_driver.cpp -o ${arm_driver}
    DEPENDS backend/cpu/arm_driver.cpp ${PROJECT_SOURCE_DIR}/src/runtime/abi.h ${PROJECT_SOURCE_DIR}/src/target/grid.h)
  add_custom_target(kernwright_arm_driver DEPENDS ${arm_driver})
  add_dependencies(kernwright_tests kernwright_arm_driver)
endif()
set_source_files_properties(backend/cpu/arm_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "KERNWRIGHT_ARM_COMPILER=\"${ARM_COMPILER}\";KERNWRIGHT_QEMU=\"${QEMU}\";KERNWRIGHT_ARM_DRIVER=\"${arm_driver}\"")

set_source_files_properties(frontend/ttir/refusals_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "KERNWRIGHT_TTIR_SAMPLES=\"${CMAKE_CURRENT_SOURCE_DIR}/frontend/ttir\"")

gtest_discover_tests(kernwright_tests NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60)

add_test(NAME Examples.Program COMMAND kernwright_examples)
set_tests_properties(Examples.Program PROPERTIES PASS_REGULAR_EXPRESSION "matmul: 14 32 32 77")

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
set(extractor ${PROJECT_SOURCE_DIR}/cmake/manual_examples.cmake)
add_custom_command(OUTPUT manual_examples.cpp DEPENDS ${pages} ${extractor}
  COMMAND ${CMAKE_COMMAND} -DDOCS=${PROJECT_SOURCE_DIR}/docs -DOUTPUT=manual_examples.cpp -P ${extractor})
add_executable(kernwright_manual_examples manual_examples.cpp)
target_link_libraries(kernwright_manual_examples PRIVATE kernwright::kernwright)
target_compile_options(kernwright_manual_examples PRIVATE -O0)
add_test(NAME Examples.Manual COMMAND kernwright_manual_examples)
