tdsl_folder_library(tdsl_frontend tdsl_ir)
target_link_libraries(tdsl_frontend PRIVATE tdsl_grammar tdsl_stdlib absl::cleanup)
