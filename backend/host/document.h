#pragma once

#include <string>
#include <vector>

#include "backend/host/api.h"
#include "ir/module.h"

namespace tdsl::backend {

// The comment above an export in the header: a table of its sizes and tensors.
std::vector<std::string> Document(const ir::Module& module, const Export& entry);

}  // namespace tdsl::backend
