tdsl_folder_library(tdsl_backend tdsl_ir)
# The compiler sizes and counts steps with the runtime's own planners, which are free of CUDA.
target_sources(tdsl_backend PRIVATE ${PROJECT_SOURCE_DIR}/runtime/host/exchange_plan.cc
                                    ${PROJECT_SOURCE_DIR}/runtime/host/library_plan.cc)

file(GLOB_RECURSE runtime_files CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/runtime/host/* ${PROJECT_SOURCE_DIR}/runtime/device/*)
tdsl_embed_files(tdsl_backend tdsl::backend::RuntimeFiles
  BASE ${PROJECT_SOURCE_DIR} FILES ${runtime_files})
