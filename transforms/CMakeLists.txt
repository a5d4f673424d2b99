tdsl_folder_library(tdsl_transforms tdsl_ir absl::btree)
