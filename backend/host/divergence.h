#pragma once

#include "absl/container/flat_hash_map.h"
#include "ir/module.h"

namespace tdsl::backend {

// For each loop and branch of a partitioned entry point, the mesh axes along which devices may take
// different paths through it or to it. There are none outside `manual` functions.
absl::flat_hash_map<const ir::Op*, ir::MeshAxes> FindDivergence(const ir::Mesh& mesh,
                                                                const ir::Function& function);

}  // namespace tdsl::backend
