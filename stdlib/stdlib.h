#pragma once

#include <span>
#include <string_view>
#include <utility>

namespace tdsl::stdlib {

// The name ("nn.tdsl") and text of each library module.
std::span<const std::pair<std::string_view, std::string_view>> Files();

}  // namespace tdsl::stdlib
