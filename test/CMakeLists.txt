find_package(GTest REQUIRED)

# tdsl_unit_tests(<folder> <library>...): the *_test.cc files below test/<folder>, as one program.
function(tdsl_unit_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  if(sources)
    add_executable(${folder}_test ${sources})
    target_link_libraries(${folder}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
    add_test(NAME ${folder} COMMAND ${folder}_test)
  endif()
endfunction()

tdsl_unit_tests(ir tdsl_ir)
