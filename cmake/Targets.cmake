# For a target that is part of the compiler.
function(tdsl_compiler_options target)
  target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
  # GCC cannot follow the inline storage of absl::InlinedVector.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endfunction()

# tdsl_folder_library(<name> <dependency>...)
# Makes the .cc files in and below the current folder a library. Includes are written from the root.
function(tdsl_folder_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARGN})
  tdsl_compiler_options(${name})
endfunction()

# tdsl_embed_files(<target> <function> BASE <folder> FILES <file>...)
# Adds to <target> the definition of
#   std::span<const std::pair<std::string_view, std::string_view>> <function>()
# which lists each file's path below <folder> and its text.
function(tdsl_embed_files target function)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" BASE FILES)
  string(MAKE_C_IDENTIFIER ${function} stem)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${stem}.cc)
  set(script ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DFUNCTION=${function} -DBASE=${arg_BASE} "-DFILES=${arg_FILES}"
            -DOUTPUT=${output} -P ${script}
    DEPENDS ${arg_FILES} ${script}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
