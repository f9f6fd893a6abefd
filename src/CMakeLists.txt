file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS *.cpp *.h)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)

set(build_id ${CMAKE_CURRENT_BINARY_DIR}/generated/build_id.h)
add_custom_target(kernwright_build_id
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DOUTPUT=${build_id}
          -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake
  BYPRODUCTS ${build_id}
  COMMENT "Identifying the compiler's build")

add_library(kernwright STATIC ${library_sources})
add_library(kernwright::kernwright ALIAS kernwright)
add_dependencies(kernwright kernwright_build_id)
target_compile_features(kernwright PUBLIC cxx_std_20)
target_include_directories(kernwright
  PUBLIC ${PROJECT_SOURCE_DIR}/include
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_include_directories(kernwright SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(kernwright PRIVATE LLVM OpenMP::OpenMP_CXX fmt::fmt nlohmann_json::nlohmann_json)

# For our own programs, which may see past the public headers.
add_library(kernwright_internals INTERFACE)
target_include_directories(kernwright_internals INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kernwright_internals INTERFACE kernwright fmt::fmt nlohmann_json::nlohmann_json)

list(FILTER cli_sources EXCLUDE REGEX "/main[.]cpp$")
add_library(kernwright_commands STATIC ${cli_sources})
target_link_libraries(kernwright_commands PUBLIC kernwright_internals CLI11::CLI11)

add_executable(kernwright_cli cli/main.cpp)
set_target_properties(kernwright_cli PROPERTIES OUTPUT_NAME kernwright)
target_compile_definitions(kernwright_cli PRIVATE KERNWRIGHT_VERSION="${PROJECT_VERSION}")
target_link_libraries(kernwright_cli PRIVATE kernwright_commands)
