#pragma once

#include <span>
#include <string>
#include <vector>

#include "frontend/lower/session.h"

// Proving that a guard holds, and checking at run time what cannot be proved. A guard is an index
// that must not be negative.
namespace tdsl::frontend {

// At every point of `space`, and for every value that a loop's counter takes.
bool IsProved(const Session& session, const ir::Index& guard, const ir::Space& space = {});

// The same, where each of `facts` is a guard that is known to hold.
bool Follows(const Session& session, const ir::Index& guard, std::span<const ir::Index> facts,
             const ir::Space& space = {});

// Those of `guards` that are not proved.
std::vector<ir::Index> Unproved(const Session& session, std::span<const ir::Index> guards,
                                const ir::Space& space = {});

inline constexpr char kIndexOutOfRange[] = "index {0} is out of range for size {1}";

// Appends a compute, unless the current block has an equal one. Gives the result of either.
ir::ValueId AddOnce(const Site& site, ir::Op op, ir::TensorType type);

// Makes the call fail at a point of `compute` where `holds` is false. {0} and {1} in `message`
// stand for the integer nodes.
void CheckAtRunTime(const Site& site, ir::ComputeBuilder& compute, ir::NodeId holds,
                    ir::NodeId first, ir::NodeId second, std::string message);

// The same for guards on sizes. It emits nothing if they are proved.
void CheckSizes(const Site& site, std::span<const ir::Index> guards, const ir::Index& first,
                const ir::Index& second, std::string message);

// The same, but a guard that cannot hold is reported now, and gives false.
bool Require(const Site& site, const ir::Index& guard, const ir::Index& first,
             const ir::Index& second, const std::string& message);

}  // namespace tdsl::frontend
