find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(kernwright_python NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
compile_in_batches(kernwright_python)
target_compile_definitions(kernwright_python PRIVATE KERNWRIGHT_VERSION="${PROJECT_VERSION}")

target_link_libraries(kernwright_python PRIVATE kernwright_commands)
# The module holds its own LLVM, so it runs where none is installed. Triton and Numba hold theirs, so it exports
# nothing but its entry point.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__core; local: *; };\n")
target_link_options(kernwright_python PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map LINKER:--as-needed LINKER:--gc-sections)
# A RUNPATH would hide the interpreter's own RPATH. Under conda that would load the system's older libstdc++, and
# PyTorch could then not be imported.
target_link_options(kernwright_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(kernwright_python PROPERTIES
  OUTPUT_NAME _core KERNWRIGHT_BRINGS_LLVM ON INSTALL_RPATH $ORIGIN
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kernwright)

# With this folder of the build on PYTHONPATH, the package is the checkout's own files.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kernwright_triton ${CMAKE_CURRENT_BINARY_DIR}/kernwright_triton SYMBOLIC)
file(GLOB package_files CONFIGURE_DEPENDS kernwright/*.py kernwright/*.pyi kernwright/py.typed)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kernwright)
foreach(file ${package_files})
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${CMAKE_CURRENT_BINARY_DIR}/kernwright/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS kernwright_python RUNTIME_DEPENDENCY_SET libraries LIBRARY DESTINATION kernwright COMPONENT python)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kernwright/ops.pyi DESTINATION kernwright COMPONENT python)
  # These are missing on many systems, or differ in version.
  install(RUNTIME_DEPENDENCY_SET libraries DESTINATION kernwright COMPONENT python
    PRE_INCLUDE_REGEXES "^lib(cpuinfo|fmt|csv|yaml-cpp)[.]" PRE_EXCLUDE_REGEXES ".*")
endif()
