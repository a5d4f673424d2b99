#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "backend/cuda/names.h"
#include "backend/cuda/syntax.h"
#include "ir/module.h"

namespace tdsl::backend {

inline constexpr std::string_view kCallVariable = "call";

// The names that go with an exported function.
struct Export {
  const ir::Function* function;
  std::string symbol;              // The C function.
  std::string schedule;            // The function that issues its steps.
  std::vector<std::string> sizes;  // In the order of Function::sizes.
  // The inputs, then the outputs. An output that updates an input repeats its name.
  std::vector<std::string> tensors;
  cuda::Names names;  // The scope inside both functions.
};

const ir::Port& PortAt(const ir::Function& function, size_t position);
// Whether the port at `position` is an `inout` argument, or the output that updates one.
bool IsInOut(const ir::Function& function, size_t position);
// The sizes, and then each tensor once.
std::vector<cuda::Parameter> ParametersOf(const Export& entry,
                                          absl::FunctionRef<std::string_view(ir::DType)> type_name);

// `stem` as an identifier that is safe as the name of a header and of a CMake target too.
std::string LibraryName(std::string_view stem);

// A library's C interface. Every name in it starts with the library's.
class Api {
 public:
  // `names` is the scope of the .cu file, and must hold its other names already.
  Api(const ir::Module& module, std::string library, cuda::Names names);

  const std::vector<Export>& exports() const { return exports_; }

  std::string Header() const;
  std::vector<cuda::Function> Definitions() const;
  // The function that `tdsl run` looks up.
  cuda::Function Runner() const;

 private:
  std::vector<cuda::Function> ContextFunctions() const;
  cuda::Function Entry(const Export& entry,
                       absl::FunctionRef<std::string_view(ir::DType)> type_name) const;

  const ir::Module& module_;
  std::string library_;
  // Of every C name. Without its "tdsl_", r.tdsl would define R_OK and timer.tdsl timer_create.
  std::string prefix_;
  std::string capitals_;
  std::string context_;
  std::vector<Export> exports_;
};

}  // namespace tdsl::backend
