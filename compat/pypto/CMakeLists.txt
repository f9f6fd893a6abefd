file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(kernwright_pypto STATIC ${sources})
add_library(kernwright::pypto ALIAS kernwright_pypto)
# Operator files include their own header by its bare name.
target_include_directories(kernwright_pypto PUBLIC include include/operator/models/nsa)
target_link_libraries(kernwright_pypto PUBLIC kernwright PRIVATE kernwright_internals)

if(KERNWRIGHT_PYPTO_SOURCE)
  add_subdirectory(selected_attention)
endif()
if(KERNWRIGHT_TESTS)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
