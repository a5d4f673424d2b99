#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "driver/io/files.h"
#include "driver/tensors/stored_tensor.h"

namespace tdsl::driver {

// Reads and checks only the header.
absl::StatusOr<StoredTensor> OpenNpy(const std::string& path);

// The file refers to the tensor's bytes.
OutputFile EncodeNpy(const fs::path& path, const ir::Tensor& tensor);

}  // namespace tdsl::driver
