# Most of a file's time in the compiler goes to the headers that it shares with its neighbours. So a target's files in
# one folder are compiled as one, and their private names must differ.
#
# CMake's own unity build writes files whose path keeps ccache from sharing objects among build folders. A generated
# header does the same, so a file that includes one is named as an exception.
function(join_sources target)
  if(NOT KERNWRIGHT_JOIN)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "[.]cpp$")
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ REGEX "^[^/]")
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE exceptions)
  list(REMOVE_ITEM sources ${exceptions})
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    string(MD5 key ${folder})
    if(DEFINED first_in_${key})
      set_property(SOURCE ${first_in_${key}} APPEND PROPERTY COMPILE_OPTIONS --include=${source})
      set_property(SOURCE ${source} PROPERTY HEADER_FILE_ONLY ON)
    else()
      set(first_in_${key} ${source})
    endif()
  endforeach()
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()
