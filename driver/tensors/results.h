#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "driver/io/files.h"
#include "ir/module.h"
#include "ir/tensor.h"

namespace tdsl::driver {

// Whether the format that `path` names by its extension can hold these results.
absl::Status CheckResultFile(const fs::path& path, std::span<const ir::Port> ports);

// `path` has passed CheckResultFile. The file refers to the tensors' bytes.
OutputFile EncodeResults(const fs::path& path, std::span<const ir::Port> ports,
                         std::span<const ir::Tensor> tensors);

// A line for each result: its name, its type, and its first and last elements.
std::string Summarize(std::span<const ir::Port> ports, std::span<const ir::Tensor> tensors);

}  // namespace tdsl::driver
