# Writes a header whose constant holds some files of src, without the lines by which they include each other.
function(embed header constant)
  foreach(name ${ARGN})
    set(file ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../src/${name})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} part)
    string(APPEND text "${part}")
  endforeach()
  string(REGEX REPLACE "#(pragma once|include \"[^\"]*\")\n" "" text "${text}")
  file(CONFIGURE OUTPUT generated/${header} @ONLY
    CONTENT "#pragma once\ninline constexpr const char* @constant@ = R\"text(@text@)text\";\n")
endfunction()
