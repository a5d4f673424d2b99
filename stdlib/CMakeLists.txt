file(GLOB modules CONFIGURE_DEPENDS *.tdsl)
add_library(tdsl_stdlib STATIC)
target_include_directories(tdsl_stdlib PUBLIC ${PROJECT_SOURCE_DIR})
tdsl_embed_files(tdsl_stdlib tdsl::stdlib::Files BASE ${CMAKE_CURRENT_SOURCE_DIR} FILES ${modules})
