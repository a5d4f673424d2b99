tdsl_folder_library(tdsl_ir
  absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::status absl::status_macros
  absl::statusor
  absl::strings fmt::fmt)
