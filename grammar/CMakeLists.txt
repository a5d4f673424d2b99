# ANTLR has an environment of its own, because its runtime package clashes with GoogleTest's.
set(TDSL_ANTLR_ROOT ${PROJECT_SOURCE_DIR}/.pixi/envs/antlr
    CACHE PATH "Holds bin/java, lib/antlr4.jar and the ANTLR C++ runtime")

add_library(antlr_runtime STATIC IMPORTED)
set_target_properties(antlr_runtime PROPERTIES
  IMPORTED_LOCATION ${TDSL_ANTLR_ROOT}/lib/libantlr4-runtime.a
  INTERFACE_INCLUDE_DIRECTORIES ${TDSL_ANTLR_ROOT}/include/antlr4-runtime)

# Name.g4 gives tdsl::grammar::NameLexer and NameParser, in "grammar/NameLexer.h" and
# "grammar/NameParser.h".
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_library(tdsl_grammar STATIC)
file(GLOB grammars CONFIGURE_DEPENDS *.g4)
foreach(grammar IN LISTS grammars)
  cmake_path(GET grammar STEM name)
  set(stem ${generated}/grammar/${name})
  set(outputs ${stem}Lexer.cpp ${stem}Lexer.h ${stem}Parser.cpp ${stem}Parser.h)
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND ${TDSL_ANTLR_ROOT}/bin/java -jar ${TDSL_ANTLR_ROOT}/lib/antlr4.jar
            -Dlanguage=Cpp -encoding UTF-8 -Werror -no-listener -package tdsl::grammar
            -o ${generated}/grammar ${name}.g4
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${grammar}
    VERBATIM)
  target_sources(tdsl_grammar PRIVATE ${outputs})
endforeach()
target_compile_options(tdsl_grammar PRIVATE -w)
target_include_directories(tdsl_grammar SYSTEM PUBLIC ${generated})
target_link_libraries(tdsl_grammar PUBLIC antlr_runtime)
