file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(kernwright_pypto STATIC ${sources})
compile_in_batches(kernwright_pypto)
add_library(kernwright::pypto ALIAS kernwright_pypto)
# Operator files include their own header by its bare name.
# Installed, the headers have a folder of their own, since names such as interface/ are common.
set(installed_headers ${CMAKE_INSTALL_INCLUDEDIR}/kernwright-pypto)
foreach(folder . operator/models/nsa)
  cmake_path(SET own NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/include/${folder})
  target_include_directories(kernwright_pypto PUBLIC $<BUILD_INTERFACE:${own}> $<INSTALL_INTERFACE:${installed_headers}/${folder}>)
endforeach()
# The dialect's other headers all stand for its main one.
set(aliases ${CMAKE_CURRENT_BINARY_DIR}/include)
foreach(header interface/configs/config_manager interface/function/function interface/inner/pre_def
    interface/inner/tilefwk interface/interpreter/raw_tensor_data interface/operation/operation
    interface/operation/operation_impl interface/program/program interface/tensor/logical_tensor
    interface/tensor/raw_tensor interface/tensor/tensormap interface/utils/common interface/utils/id_gen tilefwk/tensor
    tilefwk/tilefwk_op)
  file(CONFIGURE OUTPUT ${aliases}/${header}.h CONTENT "#include \"tilefwk/tilefwk.h\"\n")
endforeach()
target_include_directories(kernwright_pypto PUBLIC $<BUILD_INTERFACE:${aliases}>)
target_link_libraries(kernwright_pypto PUBLIC kernwright PRIVATE $<BUILD_INTERFACE:kernwright_internals>)
set_target_properties(kernwright_pypto PROPERTIES EXPORT_NAME pypto)
if(KERNWRIGHT_INSTALL)
  install(TARGETS kernwright_pypto EXPORT kernwright)
  install(DIRECTORY include/ ${aliases}/ DESTINATION ${installed_headers})
endif()

if(KERNWRIGHT_PYPTO_SOURCE)
  add_subdirectory(selected_attention)
endif()
if(KERNWRIGHT_TESTS)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

# clang-tidy looks for its settings above each batch of files, which is in the build folder.
configure_file(.clang-tidy .clang-tidy COPYONLY)
